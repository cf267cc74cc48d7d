"""The MONAI Label app: the service, with its routes."""

import sys

from monailabel.interfaces.app import MONAILabelApp

from ctlabel.server.routes.install import install
from ctlabel.server.service import Service


class CtLabelApp(Service, MONAILabelApp):  # MONAI Label's loader looks for a class with this direct base
    def on_init_complete(self) -> None:
        """Called once the server's FastAPI object exists, and before it answers its first request."""
        install(sys.modules["monailabel.app"].app, self)
        for repeater in self.repeaters:
            repeater.start()
