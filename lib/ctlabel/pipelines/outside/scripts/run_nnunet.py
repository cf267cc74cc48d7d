"""Runs an nnU-Net v2 results folder, with every fold that it has.

It runs in the tool's own environment, without ctlabel: SETTINGS INPUT OUTPUT labels a scan, and SETTINGS alone writes
about.json with what the operator should know.
"""

import json
import sys
from pathlib import Path

import torch
from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

if __name__ == "__main__":
    settings, *paths = json.loads(sys.argv[1]), *sys.argv[2:]
    folder = Path(settings["folder"])
    checkpoint = next(
        (f"checkpoint_{n}.pth" for n in ("final", "best") if any(folder.glob(f"fold_*/checkpoint_{n}.pth"))), ""
    )
    if not checkpoint:
        sys.exit(f"{folder} has no fold with a checkpoint_final.pth or checkpoint_best.pth.")
    folds = sorted(path.parent.name.removeprefix("fold_") for path in folder.glob(f"fold_*/{checkpoint}"))
    folds = [fold for fold in folds if fold != "all"] or folds
    if paths:
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        predictor = nnUNetPredictor(
            use_mirroring=settings.get("mirroring") != "no",
            device=device,
            perform_everything_on_device=device.type == "cuda",
        )
        predictor.initialize_from_trained_model_folder(str(folder), tuple(folds), checkpoint)
        predictor.predict_from_files_sequential([[paths[0]]], [paths[1].removesuffix(".nii.gz")])
    else:
        Path("about.json").write_text(json.dumps({"notes": [f"It uses {checkpoint} of fold {', '.join(folds)}."]}))
