"""nnU-Net v2 on the same patients as `site_training`, for a given time. Run it in an environment with nnunetv2.

    PYTHON benchmarks/nnunet_peer.py DATA/scoring-only spinal_cord SECONDS TEST_PATIENT TEST_PATIENT

Its planning, network, augmentation and optimiser are its own. Three settings are changed in its favour, as its defaults
need a GPU: the 2D configuration, a batch of two slices, and a learning rate that decays over the time given. Only
training counts against that time.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

DATASET, BATCH = "Dataset001_Peer", 2


def write_dataset(folder: Path, patients: list[Path], structure: str) -> None:
    for patient in patients:
        for kind, name, source in (("imagesTr", "_0000", "ct"), ("labelsTr", "", structure)):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            (folder / kind / f"{patient.name}{name}.nii.gz").symlink_to(patient / f"{source}.nii.gz")
    description = {"channel_names": {"0": "CT"}, "labels": {"background": 0, structure: 1}, "file_ending": ".nii.gz"}
    (folder / "dataset.json").write_text(json.dumps({**description, "numTraining": len(patients)}))


def train(seconds: float) -> str:
    """Returns the folder of the trained model."""
    from nnunetv2.experiment_planning.plan_and_preprocess_api import extract_fingerprints, plan_experiments, preprocess
    from nnunetv2.run.run_training import get_trainer_from_args

    extract_fingerprints([1], num_processes=1, verbose=False)
    preprocess([1], plan_experiments([1]), ["2d"], [1])
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    trainer = get_trainer_from_args(DATASET, "2d", "all", device=torch.device("cpu"))
    trainer.configuration_manager.configuration["batch_size"] = BATCH
    trainer.on_train_start()
    trainer.network.train()
    started, steps = time.monotonic(), 0
    while (done := (time.monotonic() - started) / seconds) < 1:
        trainer.lr_scheduler.step(done * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        steps += 1
    trainer.on_train_end()
    print(f"nnU-Net made {steps} steps in {seconds:.0f} s", flush=True)
    return trainer.output_folder_base


def score(model: str, patients: list[Path], structure: str) -> None:
    from nnunetv2.imageio.simpleitk_reader_writer import SimpleITKIO
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor

    cpu = torch.device("cpu")
    predictor = nnUNetPredictor(use_mirroring=False, perform_everything_on_device=False, device=cpu, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(model, ["all"])
    for patient in patients:
        found = predictor.predict_single_npy_array(*SimpleITKIO().read_images([str(patient / "ct.nii.gz")])) > 0
        truth = sitk.GetArrayFromImage(sitk.ReadImage(str(patient / f"{structure}.nii.gz"))) > 0
        span = truth.any(axis=(1, 2))
        print(f"{patient.name}: Dice {2 * np.sum(found & truth) / (found[span].sum() + truth.sum()):.3f}", flush=True)


if __name__ == "__main__":
    data, name, budget, *held_out = sys.argv[1:]
    cases = sorted(Path(data).resolve().glob("LUNG1-*"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update({f"nnUNet_{kind}": f"{scratch}/{kind}" for kind in ("raw", "preprocessed", "results")})
        os.environ.update(nnUNet_n_proc_DA=str(torch.get_num_threads()), nnUNet_compile="false")
        write_dataset(Path(scratch, "raw", DATASET), [case for case in cases if case.name not in held_out], name)
        score(train(float(budget)), [case for case in cases if case.name in held_out], name)
