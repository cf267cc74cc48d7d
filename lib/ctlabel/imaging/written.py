"""Checking that an image file was written to its end.

ITK does not report a write that fails as the file is closed, so on a full disk it leaves a cut file and no error.
"""

from io import BufferedReader
from pathlib import Path

from isal import isal_zlib

from ctlabel.imaging.formats import split_extension

_NIFTI_HEADER_BYTES = 352
_GZIP_OR_ZLIB = isal_zlib.MAX_WBITS + 32
_BLOCK_BYTES = 1 << 14  # a label map can grow a thousandfold as it is unpacked


def is_whole(path: Path, voxel_bytes: int) -> bool:
    """Tell whether a file that `write_image` made holds all its voxels. Compressed ones must pass their checksum."""
    extension = split_extension(path)[1]
    if extension == ".nii":
        return path.stat().st_size == _NIFTI_HEADER_BYTES + voxel_bytes
    with path.open("rb") as file:
        if extension == ".nii.gz":
            return _unpacked_bytes(file) == _NIFTI_HEADER_BYTES + voxel_bytes
        last_line = b"ElementDataFile" if extension in (".mha", ".mhd") else b"\n"
        if not any(line.startswith(last_line) and line.endswith(b"\n") for line in file):
            return False
        if extension == ".mhd":
            return path.with_suffix(".raw").stat().st_size == voxel_bytes
        return _unpacked_bytes(file) == voxel_bytes


def _unpacked_bytes(file: BufferedReader) -> int | None:
    unpacker = isal_zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        size = sum(len(unpacker.decompress(block)) for block in iter(lambda: file.read(_BLOCK_BYTES), b""))
    except isal_zlib.error:  # type: ignore[misc]  # its stub does not say that this is an exception
        return None
    return size if unpacker.eof else None
