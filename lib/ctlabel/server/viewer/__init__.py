"""The OHIF add-on, and the private Orthanc for trying it."""
