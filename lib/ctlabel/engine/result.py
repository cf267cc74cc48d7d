"""What a model returns."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from pathlib import Path
from typing import Any, Literal

import numpy as np
import SimpleITK as sitk

from ctlabel.catalog.structures import BUILT_IN, Structures
from ctlabel.errors import Refusal
from ctlabel.files import replacing, write_text
from ctlabel.imaging.boxes import LesionBox, to_markups
from ctlabel.imaging.dicom_seg import SegSegment, make_seg
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.label_files import has_layers
from ctlabel.imaging.mask import Mask, separate, visible_parts
from ctlabel.imaging.measuring import measure, measure_lesion
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import label_image, write_labels, write_masks

Source = Literal["classical", "shipped", "site", "saved"]


@dataclass(frozen=True)
class Result:
    """In the label map, value n is `label_names[n - 1]`. `upright_labels` is on the scan's upright grid.

    `overlapping` has the whole masks, where the label map was flattened from them.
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

    def image(self) -> sitk.Image:
        """The label map on exactly the input's grid."""
        return label_image(self.upright_labels, self.volume.stored_grid, self.label_names)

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

    def write_label_map(self, path: Path, *, durable: bool = True) -> None:
        if self.overlapping is not None and len(self.overlapping) > 1 and has_layers(path):
            write_masks(self.overlapping, self.volume.stored_grid, path, durable=durable)
        else:
            write_labels(self.upright_labels, self.volume.stored_grid, self.label_names, path, durable=durable)

    def boxes(self) -> list[LesionBox]:
        """One around each separate lesion."""
        return sorted(LesionBox.around(lesion, self.volume.grid) for lesion in separate(self.upright_labels > 0))

    def markups(self) -> str:
        return to_markups(self.boxes(), self.label_names[0])

    def summary(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "version": self.version,
            "source": self.source,
            "label_names": {name: value for value, name in enumerate(self.label_names, 1)},
            "findings": self.findings,
            "validation": self.validation,
            "notes": self.notes,
        }

    def save(self, path: str | Path) -> Path:
        """Write the label map, in the format of its extension, and the summary beside it as `<name>.json`."""
        path = Path(path)
        inputs = [one.path for one in self.volume.series.slices] if self.volume.series else [self.volume.path]
        if path.exists() and any(scan and path.samefile(scan) for scan in inputs):
            raise Refusal(f"{path} is the input scan; choose another name for the output.")
        if is_markups(path) and not self._is_lesion(self.label_names[0]):
            raise Refusal(f"{self.model} finds no lesions to put boxes around; write a label map.")
        with replacing(summary_path(path)) as summary:  # so that a full disk leaves neither file
            summary.write_text(json.dumps(self.summary(), indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
            if is_seg(path):
                self._save_seg(path)
            elif is_markups(path):
                write_text(path, self.markups())
            else:
                self.write_label_map(path)
        return path

    def preview(self, path: str | Path) -> None:
        """Write a three-plane overlay as a PNG."""
        from ctlabel.reports.preview import write_preview  # matplotlib takes a second to import

        title = f"{self.model} ({self.source}). {self.validation}"
        write_preview(self.volume, self.upright_labels, self.label_names, title, Path(path))

    def _is_lesion(self, name: str) -> bool:
        """A site's own lesions are known by having been measured as such."""
        return BUILT_IN.is_lesion(name) or any(one["label"] == name and "long_axis_mm" in one for one in self.findings)

    def _save_seg(self, path: Path) -> None:
        if self.source == "saved":
            raise Refusal("Write saved labels as DICOM SEG with `ctlabel export --format seg`, which keeps overlaps.")
        name = f"ctlabel {self.model} {self.version}"
        segments = [
            SegSegment(label, mask, "AUTOMATIC", name, self._is_lesion(label)) for label, mask in self.masks().items()
        ]
        seg = make_seg(self.volume, segments, name)
        with replacing(path) as draft:
            seg.save_as(draft)


def findings_of(name: str, mask: Mask, volume: Volume, catalog: Structures) -> list[dict[str, Any]]:
    """Measure a structure. An organ is one finding; each lesion is its own."""
    if catalog.is_lesion(name):
        return [{"label": name, **measure_lesion(one, volume)} for one in mask.pieces()]
    return [{"label": name, **measure(mask, volume)}] if mask else []


def is_seg(output: Path) -> bool:
    return output.suffix.lower() == ".dcm"


def is_markups(output: Path) -> bool:
    return output.name.lower().endswith(".mrk.json")


def summary_path(output: Path) -> Path:
    stem = (
        output.stem if is_seg(output) else Path(output.stem).stem if is_markups(output) else split_extension(output)[0]
    )
    return output.with_name(f"{stem}.json")
