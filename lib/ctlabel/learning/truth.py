"""A study's revisions as the arrays that a learner reads."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ctlabel.catalog.structures import BOXED, BOXES
from ctlabel.imaging.mask import label_map, separate
from ctlabel.imaging.volume import Volume
from ctlabel.learning.planning import is_substantial
from ctlabel.pipelines.common.pipeline import Truth
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site


def truth_of(
    site: Site, revisions: Mapping[str, Revision], volume: Volume, *, straight: bool = False
) -> dict[str, Truth]:
    """Read labels, on the scan or on its `straight` copy. A box adds a lesion where there is no outline of one."""
    shape = volume.hu.shape
    truth = {
        name: Truth(
            site.labels.mask(label).full(shape),
            complete=label.coverage == "whole",
            outlined=bool(label.outlined),
            slices=tuple(json.loads(label.slices or "[]")),
            corrected=is_substantial(site, label),
        )
        for name, label in revisions.items()
    }
    if boxed := truth.pop(BOXES, None):
        drawn = truth.setdefault(BOXED, boxed)
        if drawn is not boxed:
            extra = [one for one in separate(boxed.mask) if not drawn.mask[one.box][one.voxels].any()]
            mask = drawn.mask | label_map(extra, shape).view(bool)
            truth[BOXED] = Truth(mask, drawn.complete or boxed.complete, drawn.outlined and not extra)
    return {name: _straightened(one, volume) for name, one in truth.items()} if straight else truth


def _straightened(truth: Truth, volume: Volume) -> Truth:
    if volume.straight is volume:
        return truth
    covered = np.zeros(volume.hu.shape, bool)
    covered[list(truth.slices)] = True
    slices = np.flatnonzero(volume.straightened(covered).any(axis=(1, 2)))
    return replace(truth, mask=volume.straightened(truth.mask), slices=tuple(slices.tolist()))
