"""Training examples on disk, opened only while read, so that memory does not grow with the number of studies."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ctlabel.pipelines.common.pipeline import Example


class StoredExample(Mapping[str, np.ndarray]):
    def __init__(self, folder: Path) -> None:
        self._files = {path.stem: path for path in folder.glob("*.npy")}

    def __getitem__(self, name: str) -> np.ndarray:
        return np.load(self._files[name], mmap_mode="r", allow_pickle=False)

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def stored_examples(folder: Path, make: Callable[[], Iterable[Example]]) -> list[Example]:
    """The examples in `folder`, made first if it is not there. A folder that exists is complete."""
    if not folder.exists():
        draft = folder.with_name(f".{folder.name}")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        for number, example in enumerate(make()):
            (draft / f"{number:05}").mkdir()
            for name, array in example.items():
                np.save(draft / f"{number:05}" / f"{name}.npy", array, allow_pickle=False)
        draft.rename(folder)
    return [StoredExample(path) for path in sorted(folder.iterdir())]
