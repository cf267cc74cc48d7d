"""Training examples on disk, opened only while read, so that memory does not grow with the number of studies."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ctlabel.files import replacing, scratch_folder

Example = Mapping[str, np.ndarray]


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
        with scratch_folder(folder.parent) as draft:
            for number, example in enumerate(make()):
                for name, array in example.items():
                    _save(draft / f"{number:05}" / f"{name}.npy", array)
            draft.rename(folder)
    return [StoredExample(path) for path in sorted(folder.iterdir())]


def _save(path: Path, array: np.ndarray) -> None:
    """Write through Python's own file object, as NumPy does not report a write that fails as it closes a file."""
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())
