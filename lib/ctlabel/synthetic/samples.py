"""The sample studies."""

from pathlib import Path

from ctlabel.imaging.writing import write_image
from ctlabel.synthetic.chest import synthetic_chest

COUNT = 6
SPACING_MM = (1.25, 1.25, 2.0)


def write_samples(folder: Path, count: int = COUNT) -> list[Path]:
    """Writes those that are not there yet."""
    paths = [folder / f"synthetic-chest-{number}.nii.gz" for number in range(1, count + 1)]
    for seed, path in enumerate(paths, 1):
        if not path.exists():
            nodules = ((9.0, 16.0), (12.0,), ())[(seed - 1) % 3]
            chest = synthetic_chest(
                seed,
                spacing_mm=SPACING_MM,
                nodules_mm=nodules,
                wall_nodules_mm=(14.0,) * (seed % 2),
                touching_lungs=seed % 3 == 0,
            )
            write_image(chest.volume.image(), path)
    return paths
