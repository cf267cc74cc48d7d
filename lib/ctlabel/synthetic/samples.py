"""The sample studies."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image, write_masks
from ctlabel.synthetic.chest import Chest, synthetic_chest
from ctlabel.synthetic.cta import synthetic_cta
from ctlabel.synthetic.liver import textured_liver

COUNT = 6
SPACING_MM = (1.25, 1.25, 2.0)


def write_samples(folder: Path) -> list[Path]:
    """Write the sample scans that are not there yet."""
    makers: dict[str, Callable[[], Volume]] = {
        f"synthetic-chest-{seed}": partial(_chest_scan, seed) for seed in range(1, COUNT + 1)
    }
    makers["synthetic-cta"] = lambda: synthetic_cta(2000).volume
    makers |= {f"synthetic-liver-{seed}": partial(textured_liver, seed, 0.4 * (seed - 1)) for seed in (1, 2)}
    for name, make in makers.items():
        if not (folder / f"{name}.nii.gz").exists():
            write_image(make().image(), folder / f"{name}.nii.gz")
    return [folder / f"{name}.nii.gz" for name in makers]


def write_practice_labels(folder: Path) -> list[Path]:
    """Write the main bronchi, which no shipped model draws, of every sample chest but the last."""
    paths = [folder / f"synthetic-chest-{seed}.seg.nrrd" for seed in range(1, COUNT)]
    for seed, path in enumerate(paths, 1):
        if not path.exists():
            chest = _chest(seed)
            write_masks({"bronchi": Mask.of(chest.truth["bronchi"])}, chest.volume.grid, path)
    return paths


def _chest_scan(seed: int) -> Volume:
    return _chest(seed).volume


def _chest(seed: int) -> Chest:
    nodules, on_wall = ((9.0, 16.0), (12.0,), ())[(seed - 1) % 3], (14.0,) * (seed % 2)
    return synthetic_chest(
        seed, spacing_mm=SPACING_MM, nodules_mm=nodules, wall_nodules_mm=on_wall, touching_lungs=seed % 3 == 0
    )
