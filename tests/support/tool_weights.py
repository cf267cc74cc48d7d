"""Runs under the tools' Python: makes weights for nnU-Net, TotalSegmentator, lungmask and a bundle in a folder.

The folder holds `scan.nii.gz` and `truth.nii.gz`, whose values 1 and 2 stand for the right and the left lung.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch

TASK, TRAINER = "Dataset297_TotalSegmentator_total_3mm_1559subj", "nnUNetTrainer_4000epochs_NoMirroring"


def nnunet(folder):
    """It has the first 14 of TotalSegmentator's values, and learns two of the lobes."""
    os.environ.update({f"nnUNet_{kind}": str(folder / kind) for kind in ("raw", "preprocessed", "results")})
    os.environ.update(nnUNet_n_proc_DA="1", nnUNet_compile="false")
    from nnunetv2.experiment_planning.plan_and_preprocess_api import extract_fingerprints, plan_experiments, preprocess
    from nnunetv2.run.run_training import get_trainer_from_args
    from totalsegmentator.map_to_binary import class_map

    raw, truth = folder / "raw" / TASK, sitk.ReadImage(folder / "truth.nii.gz")
    for kind in ("imagesTr", "labelsTr"):
        (raw / kind).mkdir(parents=True)
    shutil.copy(folder / "scan.nii.gz", raw / "imagesTr" / "one_0000.nii.gz")
    sitk.WriteImage(sitk.ChangeLabel(truth, {1: 12, 2: 10}), raw / "labelsTr" / "one.nii.gz")
    labels = {"background": 0, **{name: value for value, name in class_map["total"].items() if value < 15}}
    about = {"channel_names": {"0": "CT"}, "labels": labels, "file_ending": ".nii.gz", "numTraining": 1}
    (raw / "dataset.json").write_text(json.dumps({**about, "overwrite_image_reader_writer": "NibabelIOWithReorient"}))
    extract_fingerprints([297], num_processes=1, verbose=False)
    plans_name = plan_experiments([297])
    path = folder / "preprocessed" / TASK / f"{plans_name}.json"
    plans = json.loads(path.read_text())
    configuration = plans["configurations"]["3d_fullres"]
    configuration.update(patch_size=[32, 32, 32], batch_size=2)
    network = configuration["architecture"]["arch_kwargs"]
    network.update({key: value[:3] for key, value in network.items() if isinstance(value, list)})
    network.update(n_stages=3, features_per_stage=[8, 16, 16], n_conv_per_stage_decoder=[1, 1])
    path.write_text(json.dumps(plans))
    preprocess([297], plans_name, ["3d_fullres"], [1])
    os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    trainer = get_trainer_from_args(TASK, "3d_fullres", "all", TRAINER, device=torch.device("cpu"))
    trainer.on_train_start()
    trainer.network.train()
    trainer.optimizer = torch.optim.Adam(trainer.network.parameters(), 0.01)  # its own needs thousands of steps
    batch = [next(trainer.dataloader_train) for _ in range(8)]
    for step in range(150):
        trainer.train_step(batch[step % len(batch)])
    trainer.on_train_end()
    Path(trainer.output_folder).rename(Path(trainer.output_folder_base, "fold_0"))
    shutil.copytree(folder / "results", folder / "totalsegmentator" / "nnunet" / "results")
    settings = {"totalseg_id": "test", "send_usage_stats": False, "prediction_counter": 0}
    (folder / "totalsegmentator" / "config.json").write_text(json.dumps(settings))


def lungmask(folder):
    from lungmask.resunet import UNet

    network = UNet(n_classes=3, padding=True, depth=5, up_mode="upsample", batch_norm=True, residual=False)
    for name, tensor in network.state_dict().items():  # only the top level is used, and it passes the picture on
        tensor.fill_(name.endswith("running_var") or (tensor.ndim == 1 and name.endswith("weight")))
    first, last = network.down_path[0].block, network.up_path[-1].conv_block.block
    with torch.no_grad():
        for convolution, source in ((first[0], 0), (first[3], 0), (last[0], 64), (last[3], 0)):
            convolution.weight[0, source, 1, 1] = 1
        network.last.weight[:, 0, 0, 0], network.last.bias[:] = torch.tensor([0, -9, 9]), torch.tensor([0, 3, -5])
    torch.save(network.state_dict(), folder / "lungmask.pth")


def bundle(folder):
    """A bundle in the model zoo's manner, whose answer is left in another orientation than the scan's."""
    from monai.networks.blocks import Convolution

    network, root = Convolution(3, 1, 3, conv_only=True), folder / "bundle"
    with torch.no_grad():
        network.conv.weight.zero_()
        network.conv.weight[1, 0, 0, 1, 2], network.conv.weight[2, 0, 1, 1, 1] = -1, 1
        network.conv.bias[:] = torch.tensor([0, -500, -200])
    for name in ("configs", "models"):
        (root / name).mkdir(parents=True)
    torch.save(network.state_dict(), root / "models" / "model.pt")

    def steps(*given):
        return {"_target_": "Compose", "transforms": [{"_target_": name, **how} for name, how in given]}

    config = {
        "imports": ["$import glob", "$import torch"],
        "bundle_root": ".",
        "dataset_dir": ".",
        "output_dir": "$@bundle_root + '/eval'",
        "datalist": "$sorted(glob.glob(@dataset_dir + '/*.nii.gz'))",
        "network": {
            "_target_": "Convolution",
            "spatial_dims": 3,
            "in_channels": 1,
            "out_channels": 3,
            "conv_only": True,
        },
        "preprocessing": steps(
            ("LoadImaged", {"keys": "image", "ensure_channel_first": True}),
            ("Orientationd", {"keys": "image", "axcodes": "RAS"}),
        ),
        "dataset": {"_target_": "Dataset", "data": "$[{'image': i} for i in @datalist]", "transform": "@preprocessing"},
        "evaluator": {
            "_target_": "SupervisedEvaluator",
            "device": "cpu",
            "val_data_loader": {"_target_": "DataLoader", "dataset": "@dataset"},
            "network": "@network",
            "postprocessing": steps(
                ("AsDiscreted", {"keys": "pred", "argmax": True}),
                ("SaveImaged", {"keys": "pred", "output_dir": "@output_dir", "output_dtype": "uint8"}),
            ),
        },
        "initialize": ["$@network.load_state_dict(torch.load(@bundle_root + '/models/model.pt'))"],
        "run": ["$@evaluator.run()"],
    }
    names = {"channel_def": {"0": "background", "1": "air", "2": "bone"}}
    (root / "configs" / "inference.json").write_text(json.dumps(config))
    (root / "configs" / "metadata.json").write_text(json.dumps({"network_data_format": {"outputs": {"pred": names}}}))


if __name__ == "__main__":
    torch.manual_seed(0)
    np.random.seed(0)
    for make in (lungmask, bundle, nnunet):
        make(Path(sys.argv[1]))
