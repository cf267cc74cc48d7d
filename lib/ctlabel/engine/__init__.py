"""The model registry, and running a model on a scan."""
