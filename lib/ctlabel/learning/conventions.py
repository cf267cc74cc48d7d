"""Noticing labels that pull a model in another direction than its definition, or than each other."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from scipy import ndimage

from ctlabel.catalog.structures import Structures
from ctlabel.imaging.mask import Mask, union
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site

MAX_STUDIES = 40
# Names that say what a structure is, where nobody has defined it.
_TUMOUR = re.compile(r"tumou?r|gtv|mass|lesion|cancer|metasta", re.IGNORECASE)


def convention_notes(site: Site, labelled: Mapping[str, Mapping[str, Revision]]) -> Iterator[str]:
    """Yield warnings on the labels that a model is about to learn from, which are by study and structure."""
    catalog = site.definitions.structures()
    by_convention: dict[bool, dict[str, str]] = defaultdict(dict)  # the author, by study
    for study, revisions in list(labelled.items())[-MAX_STUDIES:]:
        organs = [r for name, r in revisions.items() if _includes_lesions(catalog, name) and r.source != "model"]
        if organs and (is_inside := _are_tumours_inside(site, catalog, study, organs)) is not None:
            by_convention[is_inside][study] = organs[0].author
    inside, outside = (_described(by_convention[kind]) for kind in (True, False))
    if inside and outside:
        yield (
            f"The labels disagree: tumours lie inside the organ's outline in {inside}, and outside it in {outside}. "
            "The model will learn neither well; choose one convention and correct the other studies."
        )
    elif outside:
        yield (
            f"Tumours lie outside the organ's outline in {outside}, while the shipped model takes them in. It will "
            "learn to leave them out, and models that search the organ will then miss them."
        )
    last = {(r.study, r.structure): r for r in site.labels.history() if r.structure in labelled.get(r.study, ())}
    if disputed := sorted({study for (study, _), revision in last.items() if revision.conflict}):
        yield f"Two annotators disagree in {_listed(disputed)}. The current labels are used; see `ctlabel report`."


def _includes_lesions(catalog: Structures, name: str) -> bool:
    return name in catalog.by_name and catalog.by_name[name].includes_lesions


def _are_tumours_inside(site: Site, catalog: Structures, study: str, organs: list[Revision]) -> bool | None:
    """Tell whether the organs' labels take in the tumours that they border on; None if there is no such tumour."""
    tumours = [
        mask
        for name, label in site.labels.current(study).items()
        if (_TUMOUR.search(name) or (catalog.is_lesion(name) and catalog.by_name[name].inside))
        and (mask := site.labels.intact_mask(label))
    ]
    if not tumours:
        return None
    organ, tumour = union([mask for label in organs if (mask := site.labels.intact_mask(label))]), union(tumours)
    box = tuple(slice(part.start - 2, part.stop + 2) for part in tumour.box)
    rim = Mask.of(ndimage.binary_dilation(tumour.within(box), iterations=2), box) - tumour
    return 2 * tumour.overlap(organ) > tumour.count if 5 * rim.overlap(organ) > rim.count else None


def _described(authors: Mapping[str, str]) -> str:
    return f"{_listed(list(authors))} (by {_listed(sorted(set(authors.values())))})" if authors else ""


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
