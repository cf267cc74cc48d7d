"""Auto-labels for chest CT. `ctlabel.predict` runs a model on a scan."""

from typing import Any

from ctlabel.errors import Refusal

__version__ = "0.1.0"
__all__ = ["Refusal", "__version__", "predict"]


def __getattr__(name: str) -> Any:
    # The engine imports torch, which `ctlabel --help` must not wait for.
    if name == "predict":
        from ctlabel.engine.api import predict

        return predict
    raise AttributeError(f"module 'ctlabel' has no attribute {name!r}")
