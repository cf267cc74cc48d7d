"""The colour of each structure."""

import colorsys
import hashlib
import math
from collections.abc import Iterable

from ctlabel.catalog.structures import BY_NAME, Colour, in_drawing_order

_COLOUR_DRAWS, _DISTINCT_RGB = 16, 70


def colours_of(names: Iterable[str]) -> dict[str, Colour]:
    """Give each structure a colour.

    A name outside the table draws one from its own letters, so it is the same in every study. It draws again only if
    that colour is too like one that another such name in `names` has.
    """
    colours: dict[str, Colour] = {}
    drawn: list[Colour] = []
    for name in in_drawing_order(names):
        if name in BY_NAME:
            red, green, blue = BY_NAME[name].colour_rgb
            colours[name] = (red, green, blue)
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
