"""A model that is another tool's program: it is given a scan as a file, and writes a label map."""

import hashlib
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ctlabel.catalog.structures import Structures
from ctlabel.errors import Refusal, ToolFailed
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.image_files import read_header
from ctlabel.imaging.label_files import Segments, read_regions
from ctlabel.imaging.mask import paint
from ctlabel.imaging.measuring import measure
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, NoLearner, Outcome, Pipeline, describe_lesion
from ctlabel.pipelines.outside.process import run_program
from ctlabel.store.definitions import Tool

SCRIPTS = Path(__file__).with_name("scripts")
INPUT, OUTPUT = "scan.nii.gz", "labels.nii.gz"  # the same for every study, so that no name of one reaches a command


class OutsideModel(Pipeline):
    is_slow = True

    def __init__(self, name: str, tool: Tool, catalog: Structures) -> None:
        self.name, self.tool, self.labels = name, tool, tuple(tool.values)
        self.description = f"{tool.title}, run by itself"
        self.lesions = tuple(filter(catalog.is_lesion, self.labels))
        self.fixed_version = (
            f"outside-{hashlib.sha256(repr((tool.command, tool.values, tool.added)).encode()).hexdigest()[:8]}"
        )
        self.learner = NoLearner(name, f"A model of ctlabel's can learn from it: ctlabel train NAME --teacher {name}.")

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        masks, findings = self._masks_of(case.volume), []
        for name, mask in masks.items():
            if name in self.lesions:
                findings += [describe_lesion(name, lesion, case) for lesion in mask.pieces()]
            elif mask:
                findings.append({"label": name, **measure(mask, case.volume)})
        notes = [] if findings else [f"{self.name} found nothing in this scan."]
        return Outcome(paint(masks, self.labels, case.volume.hu.shape), findings, notes, masks)

    def validation(self, source: str) -> str:
        return (
            f"This result is from the program {self.tool.title}, which ctlabel does not vouch for. "
            f"`ctlabel evaluate {self.name}` scores it on your labels."
        )

    def _masks_of(self, volume: Volume) -> Segments:
        with tempfile.TemporaryDirectory(prefix="ctlabel-") as private:
            scan, output = Path(private, "input", INPUT), Path(private, "output", OUTPUT)
            output.parent.mkdir()
            write_image(volume.image(), scan, durable=False)
            places = {"{input}": scan, "{output}": output, "{scripts}": SCRIPTS}
            command = list(self.tool.command)
            for mark, path in places.items():
                command = [word.replace(mark, str(path)) for word in command]
            last_words = run_program(self.name, command, Path(private), self.tool.seconds)
            written = [path for path in output.parent.rglob("*") if split_extension(path)[1]]
            try:
                if len(written) != 1:
                    raise Refusal(f"it wrote {len(written)} label maps, where one is needed.")
                if not read_header(written[0], "its answer").grid.upright.matches(volume.grid, tolerance_voxels=0.3):
                    raise Refusal("its answer is not on the scan's grid, in any orientation.")
                return read_regions(written[0], volume.stored_grid, self.tool.values, "its answer")
            except Refusal as refusal:
                raise ToolFailed(f"{self.name} failed: {refusal} {last_words}") from refusal

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OutsideModel) and (self.name, self.tool, self.lesions) == (
            other.name,
            other.tool,
            other.lesions,
        )

    def __hash__(self) -> int:
        return hash((self.name, self.fixed_version))
