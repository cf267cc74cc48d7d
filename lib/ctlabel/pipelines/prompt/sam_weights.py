"""Where the weights of SAM 2.1 tiny are kept, and fetching them once."""

import hashlib
import os
from pathlib import Path

from ctlabel.errors import Damaged, Unavailable

REPOSITORY, REVISION = "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"
FILE, SHA256 = "model.safetensors", "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7"
FOLDER_VARIABLE = "CTLABEL_SAM"


def weights_path() -> Path:
    return Path(os.environ.get(FOLDER_VARIABLE) or Path.home() / ".cache" / "ctlabel" / "sam2.1-hiera-tiny") / FILE


def is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == SHA256


def check(path: Path) -> None:
    if not is_intact(path):
        raise Damaged(f"{path} is not the file of {REPOSITORY} that ctlabel expects; run `ctlabel fetch` again.")


def fetch() -> Path:
    """Download the weights, unless they are there already. Nothing else in ctlabel contacts the hub."""
    path = weights_path()
    if path.exists() and is_intact(path):
        return path
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(REPOSITORY, FILE, revision=REVISION, local_dir=path.parent, force_download=True, token=False)
    except Exception as error:  # the client raises its own errors, its HTTP library's and built-in ones
        raise Unavailable(
            f"{REPOSITORY} could not be downloaded: {error} On a machine without internet, copy its {FILE} to "
            f"{path.parent}, or name its folder in {FOLDER_VARIABLE}."
        ) from error
    check(path)
    return path
