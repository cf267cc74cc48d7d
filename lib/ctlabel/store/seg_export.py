"""A study's current label as a DICOM SEG or RTSTRUCT."""

from collections.abc import Callable, Collection, Sequence

import pydicom

from ctlabel.catalog.structures import in_drawing_order
from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_seg import Algorithm, SegSegment, make_seg
from ctlabel.imaging.mask import EMPTY
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site

Maker = Callable[..., pydicom.Dataset]  # `make_seg` or `make_rtstruct`


def saved_as_dicom(
    site: Site, study: str, structures: Collection[str] | None = None, make: Maker = make_seg
) -> pydicom.Dataset:
    volume = site.studies.volume_with_slices(study)
    current = {name: r for name, r in site.labels.current(study).items() if structures is None or name in structures}
    history, catalog = site.labels.history(study), site.definitions.structures()
    withdrawn = [r for r in history if r.standing == "withdrawn" and r.fingerprint == volume.fingerprint]
    if not current and (structures or not withdrawn):
        raise Refusal("its image was replaced after it was labelled.")
    segments = [
        SegSegment(
            name,
            site.labels.mask(current[name]),
            _algorithm(current[name], history),
            is_lesion=catalog.is_lesion(name),
        )
        for name in in_drawing_order(current)
    ]
    revisions = [*current.values(), *withdrawn[-1:]]
    identity = repr(sorted((r.id, r.time, r.fingerprint, volume.series and volume.series.key) for r in revisions))
    # A PACS keeps every SEG, so one with an empty segment says that the earlier ones no longer hold.
    description = f"ctlabel {'revision' if current else 'withdrawn in revision'} {max(r.id for r in revisions)}"
    return make(volume, segments or [SegSegment("no label", EMPTY, "MANUAL")], description, identity=identity)


def _algorithm(revision: Revision, history: Sequence[Revision]) -> Algorithm:
    """An accepted auto-label is still the machine's voxels. A label is manual if no model or import lies behind it."""
    if revision.source == "model":
        return "AUTOMATIC"
    earlier = {f"{prefix}revision {r.id}": r for r in history for prefix in ("", "restored ")}
    while revision.base in earlier:
        revision = earlier[revision.base]
    return "SEMIAUTOMATIC" if revision.base else "MANUAL"
