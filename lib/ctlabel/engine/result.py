"""What a model returns."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import or_
from pathlib import Path
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk

from ctlabel.catalog.structures import BUILT_IN
from ctlabel.errors import Refusal
from ctlabel.files import replacing, write_text
from ctlabel.imaging.boxes import LesionBox, to_markups
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.label_files import has_layers
from ctlabel.imaging.mask import EMPTY, Mask, paint, separate, visible_parts
from ctlabel.imaging.slice_stack import SliceStack, file_grid
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import label_image, write_labels, write_masks

Source = Literal["classical", "shipped", "site", "saved", "outside"]


@dataclass(frozen=True)
class Result:
    """In the label map, value n is `label_names[n - 1]`. `upright_labels` is on the scan's upright grid.

    `overlapping` has the whole masks, where the label map was flattened from them. `drawn_by` has the model and
    version of each structure, where those differ; a structure that it lacks was not looked for.
    """

    model: str
    version: str
    source: Source
    label_names: tuple[str, ...]
    findings: list[dict[str, Any]]
    notes: list[str]
    validation: str
    volume: Volume = field(repr=False)
    upright_labels: np.ndarray = field(repr=False)
    overlapping: Mapping[str, Mask] | None = field(default=None, repr=False)
    drawn_by: Mapping[str, str] | None = None

    @property
    def makers(self) -> Mapping[str, str]:
        """The model and version of each structure that was looked for."""
        return self.drawn_by or dict.fromkeys(self.label_names, f"{self.model} {self.version}")

    def as_part(self) -> "Result":
        """Return the result with its masks, and without its label map."""
        return replace(self, overlapping=self.masks(), upright_labels=np.zeros((0, 0, 0), np.uint8))

    def image(self) -> sitk.Image:
        """The label map on exactly the input's grid."""
        return label_image(self.upright_labels, file_grid(self.volume.stored_grid), self.label_names)

    def masks(self) -> dict[str, Mask]:
        """Each structure whole: a model's liver goes on under its regions."""
        return dict(self._masks)

    @cached_property
    def visible(self) -> dict[str, Mask]:
        """What the label map shows of each structure."""
        if self.overlapping is not None:
            return visible_parts(self.overlapping)
        return {name: Mask.of(self.upright_labels == value) for value, name in enumerate(self.label_names, 1)}

    @cached_property
    def _masks(self) -> Mapping[str, Mask]:
        if self.overlapping is not None:
            return self.overlapping
        shown = self.visible
        return {
            name: reduce(or_, (shown[top] for top in shown if BUILT_IN.may_lie_on(top, name)), shown[name])
            for name in shown
        }

    def write_label_map(self, path: Path, grid: Grid, *, durable: bool = True) -> None:
        if self.overlapping is not None and len(self.overlapping) > 1 and has_layers(path):
            write_masks(self.overlapping, grid, path, durable=durable)
        else:
            write_labels(self.upright_labels, grid, self.label_names, path, durable=durable)

    def boxes(self) -> list[LesionBox]:
        """One around each separate lesion."""
        return sorted(LesionBox.around(lesion, self.volume.grid) for lesion in separate(self.upright_labels > 0))

    def markups(self) -> str:
        return to_markups(self.boxes(), self.label_names[0])

    def summary(self) -> dict[str, Any]:
        grid = self.volume.stored_grid
        return {
            "model": self.model,
            "version": self.version,
            "source": self.source,
            "label_names": {name: value for value, name in enumerate(self.label_names, 1)},
            "findings": self.findings,
            "validation": self.validation,
            "notes": self.notes,
            **({"drawn_by": self.drawn_by} if self.drawn_by else {}),
            **({"slice_origins_lps_mm": grid.slice_origins_lps_mm} if isinstance(grid, SliceStack) else {}),
        }

    def save(self, path: str | Path, *, rtstruct: bool | None = None) -> Path:
        """Write the label map, in the format of its extension, and the summary beside it as `<name>.json`.

        A `.dcm` file is a SEG, unless `rtstruct` is set or its name says so, as `lungs.rtstruct.dcm` does.
        """
        path = Path(path)
        inputs = [one.path for one in self.volume.series.slices] if self.volume.series else [self.volume.path]
        if path.exists() and any(scan and path.samefile(scan) for scan in inputs):
            raise Refusal(f"{path} is the input scan; choose another name for the output.")
        if is_markups(path) and not self._is_lesion(self.label_names[0]):
            raise Refusal(f"{self.model} finds no lesions to put boxes around; write a label map.")
        with replacing(summary_path(path)) as summary:  # so that a full disk leaves neither file
            summary.write_text(json.dumps(self.summary(), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
            if is_seg(path):
                self._save_dicom(path, is_rtstruct(path) if rtstruct is None else rtstruct)
            elif is_markups(path):
                write_text(path, self.markups())
            else:
                self.write_label_map(path, file_grid(self.volume.stored_grid))
        return path

    def preview(self, path: str | Path) -> None:
        """Write a three-plane overlay, and a picture of each lesion, as a PNG."""
        from ctlabel.reports.preview import write_preview  # matplotlib takes a second to import

        title = f"{self.model} ({self.source}). {self.validation}"
        labels = self.volume.straightened(self.upright_labels)
        write_preview(self.volume.straight, labels, self.label_names, self.findings, title, Path(path))

    def _is_lesion(self, name: str) -> bool:
        """A site's own lesions are known by having been measured as such."""
        return BUILT_IN.is_lesion(name) or any(one["label"] == name and "long_axis_mm" in one for one in self.findings)

    def _save_dicom(self, path: Path, rtstruct: bool) -> None:
        from ctlabel.imaging.dicom_rtstruct import make_rtstruct
        from ctlabel.imaging.dicom_seg import SegSegment, make_seg

        if self.source == "saved":
            raise Refusal("Write saved labels as DICOM with `ctlabel export --format seg` or `--format rtstruct`.")
        segments = [
            SegSegment(name, self._masks[name], "AUTOMATIC", f"ctlabel {model}", self._is_lesion(name))
            for name, model in self.makers.items()
        ]
        make = make_rtstruct if rtstruct else make_seg
        label = make(self.volume, segments, f"ctlabel {self.model} {self.version}")
        with replacing(path) as draft:
            label.save_as(draft, write_like_original=False)


def combined(model: str, names: Sequence[str], parts: Sequence[Result], notes: Sequence[str]) -> Result:
    """Join the results of several models. Each name keeps its value, although its model may have refused the scan."""
    makers = {name: part for part in reversed(parts) for name in part.label_names}
    masks = {name: makers[name].masks()[name] if name in makers else EMPTY for name in names}
    sources, volume = {part.source for part in parts}, parts[0].volume
    return Result(
        model,
        "+".join(dict.fromkeys(part.version for part in parts)),
        "site" if "site" in sources else "shipped" if len(sources) > 1 else sources.pop(),
        tuple(names),
        [finding for part in parts for finding in part.findings if makers[finding["label"]] is part],
        list(dict.fromkeys([*(note for part in parts for note in part.notes), *notes])),
        " ".join(f"{part.model}: {part.validation}" for part in parts),
        volume,
        paint(masks, names, volume.hu.shape),
        masks,
        {name: makers[name].makers[name] for name in names if name in makers},
    )


def is_rtstruct(output: Path) -> bool:
    """Tell a structure set from a SEG by its name, such as `lungs.rtstruct.dcm` or `RS.1.dcm`."""
    return is_seg(output) and bool({"rs", "rtstruct", "rtss"} & set(re.split(r"[\W_]+", output.stem.lower())))


def is_seg(output: Path) -> bool:
    return output.suffix.lower() == ".dcm"


def is_markups(output: Path) -> bool:
    return output.name.lower().endswith(".mrk.json")


def summary_path(output: Path) -> Path:
    stem = (
        output.stem if is_seg(output) else Path(output.stem).stem if is_markups(output) else split_extension(output)[0]
    )
    return output.with_name(f"{stem}.json")
