"""Which file names are images."""

from pathlib import Path

IMAGE_EXTENSIONS = (".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd")
SEGMENTATION_EXTENSION = ".seg.nrrd"


def split_extension(name: str | Path) -> tuple[str, str]:
    """A file's name and its image extension in lower case; the extension is empty if it is not an image's."""
    name = Path(name).name
    for extension in (SEGMENTATION_EXTENSION, *IMAGE_EXTENSIONS):
        if name.lower().endswith(extension):
            return name[: -len(extension)], extension
    return name, ""
