"""The ctlabel command."""
