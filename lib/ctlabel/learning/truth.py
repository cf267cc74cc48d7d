"""A study's revisions as the arrays that a learner reads."""

from collections.abc import Mapping

from ctlabel.imaging.mask import label_map, separate
from ctlabel.pipelines.common.pipeline import Truth
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site
from ctlabel.structures import BOXED, BOXES


def truth_of(site: Site, revisions: Mapping[str, Revision], shape: tuple[int, ...]) -> dict[str, Truth]:
    """A box adds a lesion where there is no outline of one."""
    truth = {
        n: Truth(site.labels.mask(r).full(shape), r.kind != "partial", bool(r.outlined)) for n, r in revisions.items()
    }
    if boxed := truth.pop(BOXES, None):
        drawn = truth.setdefault(BOXED, boxed)
        if drawn is not boxed:
            extra = [one for one in separate(boxed.mask) if not drawn.mask[one.box][one.voxels].any()]
            mask = drawn.mask | label_map(extra, shape).view(bool)
            truth[BOXED] = Truth(mask, drawn.complete or boxed.complete, drawn.outlined and not extra)
    return truth
