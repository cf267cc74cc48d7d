"""LUNA16: subset folders of MetaImage scans, and nodules as centres with diameters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import or_
from pathlib import Path

import numpy as np

from ctlabel.datasets.cases import LabelledCase
from ctlabel.errors import Refusal
from ctlabel.imaging.boxes import LesionBox
from ctlabel.imaging.label_files import Segments
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import Volume
from ctlabel.store.tables import read_table

COLUMNS: dict[str, tuple[str, ...]] = dict.fromkeys(("seriesuid", "coordX", "coordY", "coordZ", "diameter_mm"), ())
UNMEASURED_MM = 10  # the challenge's diameter for excluded findings, which it lists as -1
MAX_DIAMETER_MM = 200


def annotation_file(folder: Path, name: str = "annotations.csv") -> Path | None:
    return next((path for depth in ("", "*/", "*/*/") for path in sorted(folder.glob(depth + name))), None)


def find_cases(folder: Path) -> Iterator[LabelledCase]:
    """A scan that the table does not mention has no nodule."""
    nodules = read_balls(annotation_file(folder))
    excluded = read_balls(annotation_file(folder, "annotations_excluded.csv"), allow_unmeasured=True)
    # The challenge's lung masks have the scans' own names, so only subset folders are searched.
    scans = {
        p.stem: p
        for p in sorted(folder.rglob("[!.]*.mhd"))
        if any(part.startswith("subset") for part in p.parts[-3:-1])
    }
    if scans and not scans.keys() & nodules.keys():
        raise Refusal(f"annotations.csv names none of the {len(scans)} scans in {folder}; check its seriesuid column.")
    for uid, path in scans.items():
        segments = partial(_segments, nodules.get(uid, []), excluded.get(uid, []))
        yield LabelledCase(uid, path, "LUNA16 annotations", segments, searched_whole=True, outlined=False)


def read_balls(path: Path | None, *, allow_unmeasured: bool = False) -> dict[str, list[np.ndarray]]:
    """By series, rows of (x, y, z, diameter) in LPS mm."""
    balls = defaultdict(list)
    for row in read_table(path, COLUMNS) if path else ():
        ball = np.array([row.number(column) for column in list(COLUMNS)[1:]])
        if allow_unmeasured and ball[3] < 0:
            ball[3] = UNMEASURED_MM
        if not 0 < ball[3] <= MAX_DIAMETER_MM:
            raise Refusal(f"{row.place}: a diameter of {ball[3]:g} mm is impossible.")
        balls[row.text("seriesuid")].append(ball)
    return dict(balls)


def _segments(nodules: Sequence[np.ndarray], excluded: Sequence[np.ndarray], volume: Volume) -> Segments:
    masks = [_ball(nodule, volume) for nodule in nodules]
    for nodule, mask in zip(nodules, masks, strict=True):
        if not mask:
            raise Refusal(f"The nodule at {nodule[:3].round(1).tolist()} mm lies outside {volume.name}.")
    unsure = reduce(or_, (_ball(finding, volume) for finding in excluded), EMPTY)
    return {"lung_nodule": reduce(or_, masks, EMPTY), **({"lung_nodule_unsure": unsure} if unsure else {})}


def _ball(ball: np.ndarray, volume: Volume) -> Mask:
    return LesionBox(tuple(ball[:3]), (ball[3],) * 3).ellipsoid(volume.grid)
