"""Immutable mask files, named by their content. Each is a cropped NRRD that any viewer can lay over the scan."""

import contextlib
from pathlib import Path

import SimpleITK as sitk

from ctlabel.errors import Damaged, NotWritten
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.writing import write_image

_START_FIELD = "ctlabel_start_kji"


class MaskFiles:
    """`other` is a second folder of such files. A name means the same voxels in both, so either copy will do."""

    def __init__(self, folder: Path, other: Path | None = None) -> None:
        self.folder, self._other = folder, other

    def write(self, mask: Mask, upright: Grid, fingerprint: str) -> str | None:
        """Store the mask and read it back. Returns its name, or None for an empty mask."""
        name = file_name(mask, fingerprint)
        if name and not self.is_intact(name):
            image = upright.cropped(mask.box).image(mask.voxels)
            image.SetMetaData(_START_FIELD, " ".join(str(part.start) for part in mask.box))
            write_image(image, self.folder / name)
            if not self.is_intact(name):
                raise NotWritten(f"{self.folder / name} did not read back as it was written; check the disk.")
        return name

    def read(self, name: str | None) -> Mask:
        if name is None:
            return EMPTY
        mask = _verified(self.folder / name) or (self._other and _verified(self._other / name))
        if not mask:
            raise Damaged(f"The label file {self.folder / name} is missing or corrupt; restore it from a backup.")
        return mask

    def is_intact(self, name: str) -> bool:
        """Tell whether this folder's own file holds the voxels that its name says."""
        return _verified(self.folder / name) is not None


def file_name(mask: Mask, fingerprint: str) -> str | None:
    return f"{fingerprint}/{mask.digest}.nrrd" if mask else None


def digest_in(name: str | None) -> str:
    return Path(name).stem if name else EMPTY.digest


def _verified(path: Path) -> Mask | None:
    if path.exists():
        with contextlib.suppress(RuntimeError, ValueError):
            image = sitk.ReadImage(str(path), imageIO="NrrdImageIO")
            voxels = sitk.GetArrayFromImage(image).view(bool)
            starts = map(int, image.GetMetaData(_START_FIELD).split())
            mask = Mask(tuple(slice(start, start + n) for start, n in zip(starts, voxels.shape, strict=True)), voxels)
            return mask if mask.digest == path.stem else None
    return None
