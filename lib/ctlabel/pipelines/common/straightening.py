"""Running a model on a scan whose slices are tilted or uneven, and bringing its result back to those slices."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.slice_stack import SliceStack
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.pipeline import Case, Outcome


def straightened(case: Case) -> Case:
    """Return the case with every slice in its true place."""
    volume, stack = case.volume, case.volume.stored_grid
    if not isinstance(stack, SliceStack):
        return case

    def moved(click: np.ndarray) -> np.ndarray:
        i, j, k = np.rint(stack.to_index(volume.grid.to_lps(click[::-1]))).astype(int)
        point = stack.slice_origin(k) + stack.steps_mm[:, :2] @ (i, j)
        return np.rint(volume.straight.grid.to_index(point)[::-1]).astype(int)

    return replace(
        case,
        volume=volume.straight,
        structures={name: volume.straightened(mask) for name, mask in case.structures.items()},
        clicks=[*map(moved, case.clicks)],
        background_clicks=[*map(moved, case.background_clicks)],
        previous=None if case.previous is None else volume.straightened_mask(case.previous),
    )


def in_physical_space(predict: Callable[[Case], Outcome], case: Case) -> Outcome:
    """Run `predict` on the straightened case. A result that meets a gap in the slices is refused."""
    volume, stack, outcome = case.volume, case.volume.stored_grid, predict(straightened(case))
    if not isinstance(stack, SliceStack):
        return outcome
    labels, shape = stack.restack(outcome.labels), outcome.labels.shape
    for k in stack.gaps():
        if stack.from_upright(labels)[k : k + 2].any():
            raise Refusal(
                f"{volume.name} has missing slices: a gap of {stack.steps_between_mm[k]:.1f} mm after slice {k + 1} of "
                f"{stack.size_ijk[2]} hides part of what was asked for. Copy the whole series."
            )
    whole = outcome.overlapping and {
        n: Mask.of(stack.restack(mask.full(shape))) for n, mask in outcome.overlapping.items()
    }
    return Outcome(labels, [placed(finding, volume) for finding in outcome.findings], outcome.notes, whole)


def placed(finding: Mapping[str, Any], volume: Volume) -> dict[str, Any]:
    """Give a finding of the straightened scan the voxel index that a viewer of the scan's own slices shows."""
    if not isinstance(volume.stored_grid, SliceStack):
        return dict(finding)
    index = volume.stored_grid.index_of(np.array(finding["centre_lps_mm"]))
    return {**finding, "centre_ijk": np.rint(index).astype(int).tolist()}
