"""Results worked out ahead of time. One is served only while all that it rests on is unchanged."""

import hashlib
import json
import zipfile
from math import prod
from pathlib import Path

import numpy as np

from ctlabel import __version__
from ctlabel.engine.engine import Engine
from ctlabel.engine.result import Result
from ctlabel.files import replacing, trim_folder
from ctlabel.imaging.mask import Mask, paint
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.pipeline import Pipeline

MAX_BYTES = 1024**3
_TRIM_EVERY_BYTES = MAX_BYTES // 50
_FIELDS = ("version", "source", "findings", "notes", "validation", "drawn_by")


class Prelabels:
    """For a model's default options."""

    def __init__(self, engine: Engine, folder: Path) -> None:
        self._engine, self._folder, self._untrimmed = engine, folder, MAX_BYTES

    def basis(self, pipeline: Pipeline, study: str) -> str:
        """Take it before the model runs: a promotion or a submit meanwhile then makes the result stale, as it is."""
        labels = sorted(revision.content for revision in self._engine.labels_behind(pipeline, study).values())
        return repr((__version__, self._engine.weights_behind(pipeline), labels))

    def put(self, study: str, result: Result, basis: str) -> None:
        path, masks = self._path(result.model, study), result.masks()
        about = {
            "key": _key(result.volume, basis),
            "boxes": {name: [(part.start, part.stop) for part in mask.box] for name, mask in masks.items()},
            "is_flat": result.overlapping is None,
            "fields": {name: getattr(result, name) for name in _FIELDS},
        }
        kept = (result.visible if result.overlapping is None else masks).items()
        bits = {f"mask_{n}": np.packbits(mask.within(masks[name].box)) for n, (name, mask) in enumerate(kept)}
        with replacing(path, durable=False) as draft:
            np.savez_compressed(draft, about=json.dumps(about), **bits)
            self._untrimmed += draft.stat().st_size
        if self._untrimmed > _TRIM_EVERY_BYTES:
            self._untrimmed = 0
            trim_folder(self._folder, max_bytes=MAX_BYTES - _TRIM_EVERY_BYTES, keep=path)

    def get(self, pipeline: Pipeline, study: str, volume: Volume) -> Result | None:
        path = self._path(pipeline.name, study)
        try:
            with np.load(path, allow_pickle=False) as stored:
                about = json.loads(stored["about"].item())
                if about["key"] == _key(volume, self.basis(pipeline, study)):
                    masks = {
                        name: _unpacked(stored[f"mask_{n}"], box)
                        for n, (name, box) in enumerate(about["boxes"].items())
                    }
                    return Result(
                        pipeline.name,
                        label_names=pipeline.labels,
                        volume=volume,
                        upright_labels=paint(masks, pipeline.labels, volume.hu.shape),
                        overlapping=None if about["is_flat"] else masks,
                        **about["fields"],
                    )
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):  # a power cut left a part
            pass
        path.unlink(missing_ok=True)
        return None

    def _path(self, model: str, study: str) -> Path:
        return self._folder / f"{model}-{hashlib.sha256(study.encode()).hexdigest()[:24]}.npz"


def _unpacked(bits: np.ndarray, ends: list[list[int]]) -> Mask:
    shape = [stop - start for start, stop in ends]
    return Mask.of(
        np.unpackbits(bits, count=prod(shape)).view(bool).reshape(shape), tuple(slice(*pair) for pair in ends)
    )


def _key(volume: Volume, basis: str) -> str:
    return repr((volume.image_key, basis))
