"""Telling when two spellings are one name."""

import re
import unicodedata


def name_key(name: str) -> str:
    """Reduce a name to what identifies it: no case, spaces or separators, but `node 1-1` is not `node 11`."""
    return re.sub(r"(?<!\d)[_.\-]+|[_.\-]+(?![\d_.\-])", "", spelling_key(name))


def spelling_key(name: str) -> str:
    """Reduce a name less than `name_key` does: dots and hyphens stay, as `Lung-GTV` may stand beside `Lung GTV`."""
    plain = re.sub(r"[\s_]+", "_", unicodedata.normalize("NFKC", name).casefold())
    return re.sub(r"(?<!\d)_|_(?!\d)", "", plain)


def model_name_for(structure: str) -> str:
    """Make a structure's name fit for a model, which is named in addresses, commands and folders."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFKC", structure).casefold()).strip("_")[:60]
