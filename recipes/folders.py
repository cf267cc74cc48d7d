"""Where recipes and benchmarks write."""

import os
from pathlib import Path

from public_data.scans import REPOSITORY

WORK = Path(os.environ.get("CTLABEL_WORK", REPOSITORY / "work"))
PIPELINE_FOLDER = REPOSITORY / "lib" / "ctlabel" / "pipelines"
