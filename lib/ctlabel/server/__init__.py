"""Everything that speaks MONAI Label."""

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # MONAI Label imports mlflow; ctlabel never calls it
