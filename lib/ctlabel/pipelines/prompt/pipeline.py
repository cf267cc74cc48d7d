"""The `prompt` model, which draws or corrects one structure of any name. It has no weights of its own to train."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import EMPTY, Mask, union
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.options import Option
from ctlabel.pipelines.common.prompts import Prompts
from ctlabel.pipelines.prompt import sam_weights
from ctlabel.pipelines.prompt.carrying import carry
from ctlabel.pipelines.prompt.chains import MAX_SLOPE, offset_mm
from ctlabel.pipelines.prompt.outliners import Fill, sam
from ctlabel.pipelines.prompt.prompting import Specialist, follow
from ctlabel.pipelines.prompt.stack import Stack

MAX_GAPS = 200


@dataclass(frozen=True)
class Drawing:
    mask: Mask
    is_classical: bool
    notes: list[str]


class Prompter:
    name = "prompt"
    description = "Draw or correct the selected segment, whatever it is"
    version = "sam2.1-tiny"
    options = (Option("method", "sam", "SAM 2.1, or shapes and values alone", ("sam", "classical")),)

    def draw(
        self,
        volume: Volume,
        prompts: Prompts,
        options: Mapping[str, Any],
        specialist: Specialist | None = None,
        *,
        is_vessel: bool = False,
    ) -> Drawing:
        """`specialist` is a model that outlines this very structure from a point."""
        if not (prompts.inside or prompts.boxes or prompts.previous):
            raise Refusal(f"{self.name} has nothing to start from: give it a point inside the structure, or a box.")
        outliner = sam() if options["method"] == "sam" else None
        notes = [] if outliner or options["method"] != "sam" else [self.missing()]
        return Drawing(
            follow(volume, prompts, outliner or Fill(), specialist, is_vessel=is_vessel), outliner is None, notes
        )

    def fill_between(self, volume: Volume, segment: Mask, axis: int) -> Mask:
        """Draw the empty slices between those that a segment is in. No voxel of those changes."""
        stack = Stack.of(volume, axis)
        drawn = stack.turn(segment)
        gaps = [(low, high) for low, high in pairwise(sorted(drawn.axial_slices())) if high - low > 1]
        pairs = [
            pair for low, high in gaps for pair in _facing(stack, *(_pieces(stack, drawn, n) for n in (low, high)))
        ]
        if not pairs:
            raise Refusal(
                "There is nothing to fill. Draw the structure in two slices of this view, with a gap between."
            )
        if len(pairs) > MAX_GAPS:
            raise Refusal(f"There are {len(pairs)} gaps to fill; the limit is {MAX_GAPS}.")
        spans = [slice(first.box[0].start, second.box[0].stop) for first, second in pairs]
        return stack.turn(
            union([drawn, *(carry(stack, pair, EMPTY, span) for pair, span in zip(pairs, spans, strict=True))])
        )

    def warm_up(self) -> None:
        sam()

    def missing(self) -> str:
        """Say what is missing; nothing if all is there."""
        if sam_weights.weights_path().exists():
            return ""
        return "SAM's weights are missing, so prompts give rougher outlines. Run `ctlabel fetch` where ctlabel runs."

    def validation(self, *, is_classical: bool) -> str:
        method = "Shapes and values alone" if is_classical else "SAM 2.1, which was not trained on CT"
        return f"{method}; scored with simulated prompts on lung tumours, hearts and oesophagi of seven patients."


def _pieces(stack: Stack, mask: Mask, number: int) -> list[Mask]:
    return mask.cropped(stack.whole_slice(number)).pieces()


def _facing(stack: Stack, below: Sequence[Mask], above: Sequence[Mask]) -> list[tuple[Mask, Mask]]:
    """Pair each outline with the nearest one across a gap, unless that is too far aside to be the same object."""
    pairs = [(low, min(above, key=lambda high: offset_mm(stack, low, high))) for low in below]
    pairs += [(min(below, key=lambda low: offset_mm(stack, low, high)), high) for high in above]
    gap_mm = (above[0].box[0].start - below[0].box[0].start) * stack.spacing[0]
    return [
        pair
        for pair in dict.fromkeys(pairs)
        if offset_mm(stack, *pair) <= sum(map(stack.radius_mm, pair)) + MAX_SLOPE * gap_mm
    ]
