"""Runs lungmask.

It runs in the tool's own environment, without ctlabel: SETTINGS INPUT OUTPUT labels a scan, and SETTINGS alone writes
about.json with the name of each value and what the operator should know.
"""

import json
import sys
from pathlib import Path

import SimpleITK as sitk
from lungmask import LMInferer

LUNGS = ["right_lung", "left_lung"]
LOBES = ["upper_lobe_left", "lower_lobe_left", "upper_lobe_right", "middle_lobe_right", "lower_lobe_right"]

if __name__ == "__main__":
    settings, *paths = json.loads(sys.argv[1]), *sys.argv[2:]
    model, weights = settings.get("model", "R231"), settings.get("weights")
    if model not in ("R231", "R231CovidWeb", "LTRCLobes"):
        sys.exit(f"lungmask has no model {model}; choose R231, R231CovidWeb or LTRCLobes.")
    if paths:
        scan = sitk.ReadImage(paths[0])
        labels = sitk.GetImageFromArray(LMInferer(model, weights, batch_size=4).apply(scan))
        labels.CopyInformation(scan)
        sitk.WriteImage(labels, paths[1])
    else:
        names = [f"lung_{lobe}" for lobe in LOBES] if model == "LTRCLobes" else LUNGS
        notes = [] if weights else ["lungmask downloads its weights from GitHub when it first runs."]
        Path("about.json").write_text(json.dumps({"names": dict(enumerate(names, 1)), "notes": notes}))
