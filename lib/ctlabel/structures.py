"""The one table of structures. Its order is the drawing order: containers come before their contents."""

import colorsys
import hashlib
import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Structure:
    name: str
    kind: Literal["organ", "lesion", "region"]
    colour_rgb: Colour
    snomed: tuple[str, str]
    definition: str
    synonyms: tuple[str, ...] = ()


STRUCTURES = (
    Structure(
        "right_lung", "organ", (86, 180, 233), ("3341006", "Right lung"),
        "The patient's right lung with its vessels, nodules and tumours; without main bronchus or effusion",
        ("lung right", "lung r", "r lung", "rt lung", "lung rt", "右肺"),
    ),
    Structure(
        "left_lung", "organ", (0, 158, 115), ("44029006", "Left lung"),
        "The patient's left lung with its vessels, nodules and tumours; without main bronchus or effusion",
        ("lung left", "lung l", "l lung", "lt lung", "lung lt", "左肺"),
    ),
    Structure(
        "heart", "organ", (206, 110, 84), ("80891009", "Heart"),
        "All four chambers and the myocardium", ("心脏",),
    ),
    Structure(
        "aorta", "organ", (224, 60, 60), ("15825003", "Aorta"),
        "Ascending aorta, arch and descending aorta", ("thoracic aorta", "主动脉"),
    ),
    Structure(
        "trachea", "organ", (182, 228, 255), ("44567001", "Trachea"),
        "The lumen from the larynx to the carina", ("气管",),
    ),
    Structure(
        "esophagus", "organ", (211, 171, 143), ("32849002", "Esophagus"),
        "Wall and lumen down to the stomach", ("oesophagus", "食管"),
    ),
    Structure(
        "liver", "organ", (190, 120, 60), ("10200004", "Liver"),
        "The whole liver with its vessels and tumours", ("肝脏", "肝"),
    ),
    Structure(
        "coronary_artery", "region", (255, 90, 160), ("41801008", "Coronary artery"),
        "The lumen of the coronary trees", ("coronary", "coronaries", "coronary arteries", "冠状动脉"),
    ),
    Structure(
        "lung_nodule", "lesion", (255, 214, 0), ("27925004", "Nodule"),
        "A solid, part-solid or ground-glass lung lesion of 3 mm or more, masses included",
        ("nodule", "nodules", "lung nodules", "pulmonary nodule", "肺结节"),
    ),
    Structure(
        "lung_nodule_unsure", "region", (255, 150, 60), ("27925004", "Nodule"),
        "A finding that counts neither as a nodule nor as a false positive",
    ),
    Structure(
        "lymph_node", "lesion", (170, 255, 80), ("59441001", "Lymph node"),
        "A mediastinal lymph node", ("lymph nodes", "mediastinal lymph node", "淋巴结"),
    ),
    Structure(
        "lymph_node_box", "lesion", (170, 255, 80), ("59441001", "Lymph node"),
        "Boxes around mediastinal lymph nodes, kept apart from their outlines",
    ),
    Structure(
        "liver_roi", "region", (240, 240, 240), ("10200004", "Liver"),
        "A sample of liver parenchyma, clear of vessels, tumours and the edge",
    ),
    Structure(
        "liver_low_risk", "region", (60, 200, 90), ("10200004", "Liver"),
        "The liver samples of a patient whose MELD is under 15",
    ),
    Structure(
        "liver_medium_risk", "region", (250, 170, 40), ("10200004", "Liver"),
        "The liver samples of a patient whose MELD is 15 to 18",
    ),
    Structure(
        "liver_high_risk", "region", (220, 40, 40), ("10200004", "Liver"),
        "The liver samples of a patient whose MELD is over 18",
    ),
)  # fmt: skip

BY_NAME = {structure.name: structure for structure in STRUCTURES}
GRADES = ("liver_low_risk", "liver_medium_risk", "liver_high_risk")
BOXED, BOXES = "lymph_node", "lymph_node_box"  # the one lesion that can also be labelled with boxes
_COLOUR_DRAWS, _DISTINCT_RGB = 16, 70


def name_key(name: str) -> str:
    """Reduce a name to what identifies it: no case, spaces or separators, but `node 1-1` is not `node 11`."""
    return re.sub(r"(?<!\d)[_.\-]+|[_.\-]+(?![\d_.\-])", "", spelling_key(name))


def spelling_key(name: str) -> str:
    """Reduce a name less than `name_key` does: dots and hyphens stay, as `Lung-GTV` may stand beside `Lung GTV`."""
    plain = re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<!\d)_|_(?!\d)", "", plain)


_BY_KEY = {name_key(name): s.name for s in STRUCTURES for name in (s.name, *s.synonyms)}


def standard_name(name: str) -> str:
    """The table's name for `name`, or `name` itself if the table does not know it."""
    return _BY_KEY.get(name_key(name), name.strip())


def is_lesion(name: str) -> bool:
    return name in BY_NAME and BY_NAME[name].kind == "lesion"


def colours_of(names: Iterable[str]) -> dict[str, Colour]:
    """Give each structure a colour.

    A name outside the table draws one from its own letters, so it is the same in every study. It draws again only if
    that colour is too like one that another such name in `names` has.
    """
    colours: dict[str, Colour] = {}
    drawn: list[Colour] = []
    for name in in_drawing_order(names):
        if name in BY_NAME:
            colours[name] = BY_NAME[name].colour_rgb
            continue
        draws = (_drawn_colour(name, attempt) for attempt in range(_COLOUR_DRAWS))
        distinct = (one for one in draws if all(math.dist(one, other) >= _DISTINCT_RGB for other in drawn))
        colours[name] = next(distinct, _drawn_colour(name, 0))
        drawn.append(colours[name])
    return colours


def _drawn_colour(name: str, attempt: int) -> Colour:
    hue, saturation, value = (byte / 255 for byte in hashlib.sha256(f"{attempt} {name}".encode()).digest()[:3])
    red, green, blue = colorsys.hsv_to_rgb(hue, 0.4 + 0.6 * saturation, 0.65 + 0.35 * value)
    return round(255 * red), round(255 * green), round(255 * blue)


def in_drawing_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (_rank(name), name))


def may_lie_on(top: str, below: str) -> bool:
    """Tell whether the table says that a voxel of `top` can also belong to `below`.

    Two organs, or two grades, exclude each other. A lesion or region can lie on any structure outside the table. Of
    such a structure on top, the table knows nothing.
    """
    if top not in BY_NAME or BY_NAME[top].kind == "organ" or {top, below} <= set(GRADES):
        return False
    return below not in BY_NAME or _rank(top) > _rank(below)


def exclude_each_other(first: str, second: str) -> bool:
    """Tell whether the table says that no voxel belongs to both."""
    both_known = first != second and first in BY_NAME and second in BY_NAME
    return both_known and not may_lie_on(first, second) and not may_lie_on(second, first)


def _rank(name: str) -> int:
    return list(BY_NAME).index(name) if name in BY_NAME else len(BY_NAME)
