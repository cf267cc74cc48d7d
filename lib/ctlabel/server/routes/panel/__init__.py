"""/viewer: what the OHIF add-on calls. Unlike MONAI Label's own routes, these keep overlapping segments."""
