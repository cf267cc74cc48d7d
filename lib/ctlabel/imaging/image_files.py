"""Reading NIfTI, NRRD and MetaImage files: the header first, so that a huge or damaged file is refused by name."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from ctlabel.errors import NotFound, Refusal
from ctlabel.files import writing_to
from ctlabel.imaging.formats import IMAGE_EXTENSIONS, split_extension
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.slice_stack import SliceStack, file_grid, unsheared
from ctlabel.imaging.volume import check_square_axes, check_voxel_count

# Lets ITK square up direction cosines that are off by rounding. A real shear is read without ITK.
os.environ.setdefault("ITK_NIFTI_SFORM_PERMISSIVE", "1")
sitk.ProcessObject.SetGlobalWarningDisplay(False)

_NIFTI = (".nii", ".nii.gz")
_SLAB_VALUES = 1 << 22
_DAMAGE: tuple[Any, ...] = (
    RuntimeError,
    OSError,
    EOFError,
    ValueError,
    isal_zlib.error,
    HeaderDataError,
    WrapStructError,
)


@dataclass(frozen=True)
class Header:
    grid: Grid
    size: tuple[int, ...]
    components: int
    fields: dict[str, str]
    bytes_a_value: int

    @property
    def values(self) -> int:
        return prod(self.size) * self.components


def read_header(path: Path, name: str) -> Header:
    extension = split_extension(path)[1]
    if not path.is_file():
        raise NotFound(f"{name} does not exist.")
    if not extension:
        raise Refusal(f"{name} is not an image file; use one of {', '.join(IMAGE_EXTENSIONS)}, or a DICOM folder.")
    with _naming_damage(name):
        reader, affine = _nifti_information(path, name) if extension in _NIFTI else (_information(path), None)
    if reader.GetDimension() < 3:
        raise Refusal(f"{name} is a single slice; a 3D scan is needed.")
    check_voxel_count(int(np.prod(reader.GetSize(), dtype=object)) * reader.GetNumberOfComponents(), name)
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    bytes_a_value = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    grid = Grid.of(reader) if affine is None else Grid.from_steps(reader.GetSize()[:3], affine[:, :3], affine[:, 3])
    return Header(unsheared(grid), reader.GetSize(), reader.GetNumberOfComponents(), fields, bytes_a_value)


def read_voxels(
    path: Path, header: Header, name: str, convert: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Decode a file as [k, j, i, layer]; a scan has one layer.

    `convert` is given a few slices at a time, so that a file of wide numbers is never held whole in more than one copy.
    """
    with _naming_damage(name):
        if is_read_in_slabs(path):
            voxels = _stacked(map(convert, _nifti_slabs(path, header)), header.values)
        else:
            image = _information(path).Execute()
            values = sitk.GetArrayViewFromImage(image).reshape(-1)
            slabs = (values[start : start + _SLAB_VALUES] for start in range(0, values.size, _SLAB_VALUES))
            voxels = _stacked(map(convert, slabs), values.size)
            if header.components > 1:
                return voxels.reshape(*header.grid.shape, -1)
    return np.moveaxis(voxels.reshape(-1, *header.grid.shape), 0, -1)


def is_read_in_slabs(path: Path) -> bool:
    """Tell whether the format can be decoded a few slices at a time. The others are decoded whole."""
    return split_extension(path)[1] in _NIFTI


def _nifti_slabs(path: Path, header: Header) -> Iterator[np.ndarray]:
    """Yield the values in the file's order. nibabel reads them, because ITK fills a truncated file with zeros."""
    with _open_nifti(path) as stream:
        kind = _nifti_kind(stream.read(4))
        stream.seek(0)
        proxy = kind.from_stream(stream).dataobj.reshape((header.values,))
        scaled = (proxy.slope, proxy.inter) != (1, 0)
        for start in range(0, header.values, _SLAB_VALUES):
            slab = proxy[start : start + _SLAB_VALUES]
            yield slab.astype(np.float32) if scaled else slab
        stream.read(1)  # reaching the end makes gzip verify its checksum


def _stacked(slabs: Iterator[np.ndarray], size: int) -> np.ndarray:
    values, start = np.empty(0, bool), 0
    for slab in slabs:
        if not start:
            values = np.empty(size, slab.dtype)
        elif not np.can_cast(slab.dtype, values.dtype):
            values = values.astype(slab.dtype)
        values[start : start + slab.size] = slab
        start += slab.size
    return values


def check_self_contained(path: Path, name: str) -> None:
    """NRRD and MetaImage headers can point at any other file, which an upload must not be able to read."""
    extension = split_extension(path)[1]
    if extension in _NIFTI:
        return
    with path.open("rb") as stream:
        start = stream.read(1 << 20)
    if extension in (".mha", ".mhd"):
        data_file = re.search(rb"ElementDataFile\s*[=:][ \t]*([^\r\n]*)", start)
        whole = data_file is not None and data_file[1].strip().upper() == b"LOCAL"
    else:
        header, *rest = re.split(rb"\r?\n\r?\n", start, maxsplit=1)
        whole = bool(rest) and not re.search(rb"(?i)(^|[\r\n])\s*data\s*file\s*:", header)
    if not whole:
        raise Refusal(f"{name} is corrupt or keeps its voxels in another file; send one .nii.gz, .nrrd or .mha file.")


def _information(path: Path) -> sitk.ImageFileReader:
    extension = split_extension(path)[1]
    reader = sitk.ImageFileReader()
    reader.SetImageIO(
        {".nii": "NiftiImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}.get(extension, "NrrdImageIO")
    )
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _nifti_information(path: Path, name: str) -> tuple[sitk.ImageFileReader, np.ndarray | None]:
    """Read a NIfTI header. If it has a shear, which ITK would drop, its affine in LPS comes with it.

    ITK decides between qform and sform, as it does in Slicer. It gets the header alone, as NIfTI-1.
    """
    with _open_nifti(path) as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    kind = _nifti_kind(block[:4]).header_class
    header, affine = kind(block[: kind.sizeof_hdr]), None
    check_voxel_count(prod(header.get_data_shape()), name)
    if header["sform_code"] == header["qform_code"] == 0:
        raise Refusal(f"{name} has neither qform nor sform, so right cannot be told from left; convert it again.")
    if header["sform_code"] > 0 and np.linalg.det(header.get_sform()):
        sform = header.get_sform()[:3] * [[-1], [-1], [1]]
        grid = unsheared(Grid.from_steps(header["dim"][1:4], sform[:, :3], sform[:, 3]))
        check_square_axes(grid.axes, name)
        affine = sform if isinstance(grid, SliceStack) else None
    if kind is nibabel.Nifti2Header:
        header = nibabel.Nifti1Header.from_header(header, check=False)
        header["sizeof_hdr"], header["magic"], header["vox_offset"] = (
            header.sizeof_hdr,
            b"n+1",
            header.single_vox_offset,
        )
        block = header.binaryblock
    with writing_to(Path(tempfile.gettempdir())), tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "header.nii")
        copy.write_bytes(block[: nibabel.Nifti1Header.sizeof_hdr] + bytes(4))
        return _information(copy), affine


def _nifti_kind(first_bytes: bytes) -> Any:
    """A NIfTI file begins with its header's length, in either byte order."""
    lengths = (int.from_bytes(first_bytes, "little"), int.from_bytes(first_bytes, "big"))
    return nibabel.Nifti2Image if nibabel.Nifti2Header.sizeof_hdr in lengths else nibabel.Nifti1Image


def _open_nifti(path: Path) -> BufferedIOBase:
    return igzip.open(path) if path.name.lower().endswith(".gz") else path.open("rb")


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise Refusal(f"{name} cannot be read: permission denied.") from error
    except _DAMAGE as error:
        raise Refusal(
            f"{name} is truncated or corrupt, or its data file is missing; copy or export it again."
        ) from error


def read_image(path: Path) -> sitk.Image:
    """Read a label map as it is stored, with the checks that every image file gets."""
    if not path.is_file():
        raise NotFound(f"{path} does not exist.")
    header = read_header(path, path.name)
    voxels = read_voxels(path, header, path.name)
    return file_grid(header.grid).image(voxels[..., 0] if voxels.shape[-1] == 1 else voxels)
