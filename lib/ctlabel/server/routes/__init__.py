"""The HTTP routes that replace MONAI Label's own. They take the same requests and give the same replies."""
