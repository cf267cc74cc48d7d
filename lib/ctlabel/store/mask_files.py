"""Immutable mask files, named by their content. Each is a cropped NRRD that any viewer can lay over the scan."""

from pathlib import Path

import SimpleITK as sitk

from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.writing import write_image

_START_FIELD = "ctlabel_start_kji"


class MaskFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, mask: Mask, upright: Grid, fingerprint: str) -> str | None:
        """The name to read it back by; None for an empty mask."""
        if not mask:
            return None
        name = f"{fingerprint}/{mask.digest}.nrrd"
        if not self._is_intact(name):
            image = upright.cropped(mask.box).image(mask.voxels)
            image.SetMetaData(_START_FIELD, " ".join(str(part.start) for part in mask.box))
            write_image(image, self.folder / name)
        return name

    def read(self, name: str | None) -> Mask:
        if name is None:
            return EMPTY
        try:
            image = sitk.ReadImage(str(self.folder / name), imageIO="NrrdImageIO")
            voxels = sitk.GetArrayFromImage(image).view(bool)
            starts = map(int, image.GetMetaData(_START_FIELD).split())
            mask = Mask(tuple(slice(start, start + n) for start, n in zip(starts, voxels.shape, strict=True)), voxels)
        except (RuntimeError, ValueError):
            mask = EMPTY
        if mask.digest != digest_in(name):
            raise Refusal(f"The label file {self.folder / name} is missing or corrupt; restore it from a backup.")
        return mask

    def _is_intact(self, name: str) -> bool:
        try:
            return (self.folder / name).exists() and bool(self.read(name))
        except Refusal:
            return False


def digest_in(name: str | None) -> str:
    return Path(name).stem if name else EMPTY.digest
