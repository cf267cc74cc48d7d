from ctlabel.server.app import CtLabelApp

__all__ = ["CtLabelApp"]
