"""Giving a model to another site as a MONAI bundle, and taking one in. A bundle holds nothing of any patient."""

import json
import shutil
import tempfile
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from ctlabel import __version__
from ctlabel.catalog.structures import BY_NAME, Structure
from ctlabel.datasets.json_files import read_json_object
from ctlabel.engine.adding import check_name
from ctlabel.engine.engine import Engine
from ctlabel.engine.registry import PIPELINES, trained_pipeline
from ctlabel.engine.result import Result
from ctlabel.errors import Refusal
from ctlabel.files import scratch_folder
from ctlabel.imaging.label_files import checked_name
from ctlabel.imaging.reading import read_volume
from ctlabel.learning.versions import Versions
from ctlabel.networks import unet
from ctlabel.networks.plan import Plan
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.pipelines.common.segmentation import SegmentationLearner
from ctlabel.store.site import Site

WEIGHTS, METADATA = Path("models", "weights.safetensors"), Path("configs", "metadata.json")
_SCRIPTS = Path(__file__).with_name("bundle_scripts")
_RUN = (
    "python -m monai.bundle run --config_file configs/inference.json --bundle_root . "
    "--dataset_dir SCANS --output_dir RESULTS"
)
_CREDIT = (
    "Its weights derive from ctlabel's (Apache-2.0), which learnt from LIDC-IDRI (Armato et al., The Cancer Imaging "
    "Archive, CC BY 3.0) and HCC-TACE-Seg (The Cancer Imaging Archive, CC BY 4.0)."
)


def export_model(site: Site | None, model: str, folder: Path) -> str:
    """Write the served version as a bundle, and return what it needs in order to run."""
    pipeline, engine = trained_pipeline(model, site), Engine(site)
    if pipeline.learner.holds_patient_data:
        raise Refusal(f"{pipeline.name} keeps measurements of its training patients, so it cannot be given away.")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise Refusal(f"{folder} is not empty; export into a new folder, so that nothing is overwritten.")
    number = engine.served(pipeline)
    engine.check_ready(pipeline, number)
    weights, validation, learner = (
        engine.weights(pipeline, number),
        engine.validation(pipeline, number),
        pipeline.learner,
    )
    plan = learner.plan_with_clean_up(weights) if isinstance(learner, SegmentationLearner) else None
    needs = (
        "MONAI, nibabel and fire"
        if plan
        else f"ctlabel {__version__} and fire, as {pipeline.name} has classical steps around its weights"
    )
    script = "segment" if plan else "with_ctlabel"
    config = {
        "imports": ["$import glob", "$import sys", "$from importlib import import_module as module"],
        "bundle_root": ".",
        "dataset_dir": ".",
        "output_dir": "$@bundle_root + '/eval'",
        "datalist": "$sorted(glob.glob(glob.escape(@dataset_dir) + '/*.nii*'))",
        "dataset": {"data": "$[{'image': path} for path in @datalist]"},
        "initialize": ["$sys.path.insert(0, @bundle_root)"],
        "run": [f"$module('scripts.{script}').run(@bundle_root, [one['image'] for one in @dataset#data], @output_dir)"],
    }
    lesions = [name for name in pipeline.learns if engine.catalog().is_lesion(name)]
    with scratch_folder(folder.resolve().parent) as draft:
        weights.save(draft / WEIGHTS)
        for name in ("configs", "scripts", "docs"):
            (draft / name).mkdir()
        (draft / "scripts" / "__init__.py").touch()
        shutil.copy(_SCRIPTS / f"{script}.py", draft / "scripts")
        if plan:
            shutil.copy(unet.__file__, draft / "scripts")
            torch.save(weights.tensors, draft / "models" / "model.pt")
            _write_json(draft / "configs" / "plan.json", asdict(plan))
        _write_json(draft / "configs" / "inference.json", config)
        _write_json(draft / METADATA, _metadata(pipeline, validation, lesions, is_plain=plan is not None))
        values = ", ".join(f"{value} {name}" for value, name in enumerate(pipeline.learns, 1))
        card = (
            f"# {pipeline.name}\n\n{pipeline.description}. For research and annotation; not a medical device.\n\n"
            f"Values: {values}.\n\nWhat it has been shown to do, where it was made: {validation}\n\n"
            f"It needs {needs}. In this folder, run it on a folder of NIfTI scans:\n\n    {_RUN}\n\n"
            f"To retrain it, run `ctlabel add-model {pipeline.name} --from THIS_FOLDER --studies DIR`.\n\n{_CREDIT}\n"
        )
        (draft / "docs" / "README.md").write_text(card, encoding="utf-8")
        (draft / "LICENSE").write_text(f"{_CREDIT}\n", encoding="utf-8")
        if folder.exists():
            folder.rmdir()
        draft.rename(folder)
    return needs


def is_ours(folder: Path) -> bool:
    return (folder / METADATA).is_file() and "ctlabel" in read_json_object(folder / METADATA)


def take_in(site: Site, name: str, folder: Path) -> int:
    """Serve a bundle's weights as a new version of `name`, and return its number. None of its code is run."""
    about, weights = read_json_object(folder / METADATA)["ctlabel"], Weights.load(folder / WEIGHTS)
    try:
        original, said = PIPELINES.get(about["model"]), str(about["validation"])[:600]
        if original is None or name != original.name:
            weights = _as_own_model(site, name, original, weights, list(about["lesions"]))
        elif _parts(weights) < _parts(Versions(site).weights(original.learner, 0)) - {"screen"}:
            raise ValueError("networks are missing")
    except (KeyError, TypeError, ValueError) as error:
        raise Refusal(f"{folder} is damaged, or comes from a later ctlabel than {__version__}.") from error
    versions, validation = Versions(site), f"Taken in from another site, and not tested here. There: {said}"
    record: dict[str, Any] = {
        "run": None,
        "parent": versions.served(name),
        "settings": {},
        "training": {},
        "held_out": [],
    }
    return versions.add(name, weights, {**record, "verdict": validation, "validation": validation}, promote=True).number


def run_bundle(folder: Path, scan: Path) -> Result:
    """Run a bundle that needs ctlabel's classical steps."""
    model = read_json_object(folder / METADATA)["ctlabel"]["model"]
    with tempfile.TemporaryDirectory(prefix="ctlabel-") as empty:
        site = Site(empty, Path(empty, "state"))
        take_in(site, model, folder)
        return Engine(site).run(model, read_volume(scan))


def _as_own_model(site: Site, name: str, original: Pipeline | None, weights: Weights, lesions: list[str]) -> Weights:
    """Define a model of the site's own for these weights, and return them with all that their clean-up needs."""
    if original and (not isinstance(original.learner, SegmentationLearner) or Plan.of(weights.settings).kept):
        raise Refusal(f"This bundle works only as a version of {original.name}; add it under that name.")
    plan = original.learner.plan_with_clean_up(weights) if original else Plan.of(weights.settings)  # type: ignore[attr-defined]
    if not all(weights.fits(stage.part, stage.network()) for stage in (plan.outliner, plan.locator) if stage):
        raise ValueError("the network has another shape")
    plan = replace(
        plan, structures=tuple(site.labels.known_as(checked_name(one, "The bundle")) for one in plan.structures)
    )
    if site.definitions.models().get(name) != plan.structures:
        check_name(site, name)
    for lesion in set(map(site.labels.known_as, lesions)) - site.definitions.structures().by_name.keys():
        site.definitions.put_structure(Structure(lesion, "lesion"))
    site.definitions.put_model(name, plan.structures)
    return Weights(weights.tensors, plan.as_settings())


def _parts(weights: Weights) -> set[str]:
    return {name.partition(".")[0] for name in weights.tensors}


def _metadata(pipeline: Pipeline, validation: str, lesions: list[str], *, is_plain: bool) -> dict[str, Any]:
    image = {"type": "image", "num_channels": 1, "spatial_shape": ["*"] * 3, "dtype": "float32", "is_patch_data": False}
    names = dict(enumerate(["background", *pipeline.learns]))
    return {
        "version": __version__,
        **{
            f"{key}_version": version(package)
            for key, package in (("monai", "monai"), ("pytorch", "torch"), ("numpy", "numpy"))
        },
        "required_packages_version": {name: version(name) for name in (["nibabel"] if is_plain else ["ctlabel"])},
        "name": pipeline.name,
        "task": "Segmentation of CT",
        "description": f"{pipeline.description}. {validation}",
        "authors": "A ctlabel site",
        "copyright": _CREDIT,
        "intended_use": "Research and annotation; not a medical device",
        "network_data_format": {
            "inputs": {
                "image": {
                    **image,
                    "format": "hounsfield",
                    "modality": "CT",
                    "value_range": [-1024, 3071],
                    "channel_def": {0: "image"},
                }
            },
            "outputs": {
                "pred": {**image, "format": "segmentation", "value_range": [0, len(names) - 1], "channel_def": names}
            },
        },
        "ctlabel": {
            "model": pipeline.name,
            "lesions": [n for n in lesions if n not in BY_NAME],
            "validation": validation,
        },
    }


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
