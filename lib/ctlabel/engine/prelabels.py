"""Results worked out ahead of time. One is served only while all that it rests on is unchanged."""

import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np

from ctlabel import __version__
from ctlabel.engine.engine import Engine
from ctlabel.engine.result import Result
from ctlabel.files import replacing, trim_folder
from ctlabel.imaging.grid import bounding_box
from ctlabel.imaging.mask import Mask
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.pipeline import Pipeline

MAX_BYTES = 1024**3
_TRIM_EVERY_BYTES = MAX_BYTES // 50


class Prelabels:
    """For a model's default options."""

    def __init__(self, engine: Engine, folder: Path) -> None:
        self._engine, self._folder, self._untrimmed = engine, folder, MAX_BYTES

    def basis(self, pipeline: Pipeline, study: str) -> str:
        """Take it before the model runs: a promotion or a submit meanwhile then makes the result stale, as it is."""
        labels = sorted(revision.content for revision in self._engine.labels_behind(pipeline, study).values())
        return repr((__version__, self._engine.weights_behind(pipeline), labels))

    def put(self, study: str, result: Result, basis: str) -> None:
        box, path = bounding_box(result.upright_labels) or (slice(0, 0),) * 3, self._path(result.model, study)
        fields = {name: getattr(result, name) for name in ("version", "source", "findings", "notes", "validation")}
        about = {"key": _key(result.volume, basis), "box": [(part.start, part.stop) for part in box], "fields": fields}
        whole = (
            {f"mask_{n}": result.overlapping[name].within(box) for n, name in enumerate(result.label_names)}
            if result.overlapping
            else {}
        )
        with replacing(path, durable=False) as draft:
            np.savez_compressed(draft, about=json.dumps(about), labels=result.upright_labels[box], **whole)
            self._untrimmed += draft.stat().st_size
        if self._untrimmed > _TRIM_EVERY_BYTES:
            self._untrimmed = 0
            trim_folder(self._folder, max_bytes=MAX_BYTES - _TRIM_EVERY_BYTES, keep=path)

    def get(self, pipeline: Pipeline, study: str, volume: Volume) -> Result | None:
        path, labels = self._path(pipeline.name, study), np.zeros(volume.hu.shape, np.uint8)
        try:
            with np.load(path, allow_pickle=False) as stored:
                about = json.loads(stored["about"].item())
                if about["key"] == _key(volume, self.basis(pipeline, study)):
                    box = tuple(slice(*ends) for ends in about["box"])
                    labels[box], whole = stored["labels"], enumerate(pipeline.labels if "mask_0" in stored else ())
                    return Result(
                        pipeline.name,
                        label_names=pipeline.labels,
                        volume=volume,
                        upright_labels=labels,
                        overlapping={name: Mask.of(stored[f"mask_{n}"], box) for n, name in whole} or None,
                        **about["fields"],
                    )
        except FileNotFoundError:
            return None
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # a power cut left a part
            pass
        path.unlink(missing_ok=True)
        return None

    def _path(self, model: str, study: str) -> Path:
        return self._folder / f"{model}-{hashlib.sha256(study.encode()).hexdigest()[:24]}.npz"


def _key(volume: Volume, basis: str) -> str:
    return repr((volume.fingerprint, volume.stored_grid, basis))
