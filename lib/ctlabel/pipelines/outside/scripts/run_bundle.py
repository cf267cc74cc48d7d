"""Runs a MONAI bundle that follows the model zoo's conventions.

It runs in the tool's own environment, without ctlabel: SETTINGS INPUT OUTPUT labels a scan, and SETTINGS alone writes
about.json with the name of each value and what the operator should know.
"""

import json
import sys
from pathlib import Path
from typing import Any

from monai import bundle

if __name__ == "__main__":
    settings, *paths = json.loads(sys.argv[1]), *sys.argv[2:]
    root = Path(settings["folder"])
    config, metadata = next(root.glob("configs/inference.*")), root / "configs" / "metadata.json"
    if paths:
        sys.path.insert(0, str(root))  # for the bundle's own scripts
        given: dict[str, Any] = {
            "bundle_root": str(root),
            "dataset_dir": str(Path(paths[0]).parent),
            "output_dir": str(Path(paths[1]).parent),
        }
        if "data" in bundle.ConfigParser.load_config_file(str(config)).get("dataset", {}):
            given["dataset#data"] = [{"image": paths[0]}]
        bundle.run(config_file=str(config), meta_file=str(metadata), **given)
    else:
        outputs = json.loads(metadata.read_bytes()).get("network_data_format", {}).get("outputs", {})
        names: dict[str, str] = next(
            (output["channel_def"] for output in outputs.values() if "channel_def" in output), {}
        )
        notes = ["A bundle is a program, and may download weights. Add only those that you trust."]
        Path("about.json").write_text(json.dumps({"names": names, "notes": notes}))
