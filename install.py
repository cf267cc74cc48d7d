"""Install ctlabel into .venv, on Linux, macOS or Windows: python install.py

The packages are those of the lock, and none of MONAI Label's that ctlabel never calls. PyTorch comes with CUDA only
where there is an NVIDIA GPU. After that, --dev adds the tools for tests and checks.
"""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).resolve().parent
BIN = HERE / ".venv" / ("Scripts" if sys.platform == "win32" else "bin")
TORCH = "torch==2.13.0"
TORCH_INDEX = "https://download.pytorch.org/whl"


def succeeds(program: str, *arguments: str, quietly: bool = False) -> bool:
    return subprocess.run([str(BIN / program), *arguments], cwd=HERE, capture_output=quietly).returncode == 0


def pip(*arguments: str) -> bool:
    return succeeds("python", "-m", "pip", "install", *arguments)


def torch_builds(platform: str, has_gpu: bool) -> list[list[str]]:
    """Return pip's arguments for each build of PyTorch to try, the best first. The last is the default one."""
    if platform == "linux" and not has_gpu:
        return [[f"{TORCH}+cpu"], [f"{TORCH}+cpu", "--index-url", f"{TORCH_INDEX}/cpu"], [TORCH]]
    if platform == "win32" and has_gpu:
        return [[TORCH, "--index-url", f"{TORCH_INDEX}/cu130"], [TORCH]]
    return [[TORCH]]


def main() -> None:
    if not (3, 11) <= sys.version_info < (3, 13):
        sys.exit("ctlabel needs Python 3.11 or 3.12; run this with one of them.")
    if not BIN.exists():
        venv.create(BIN.parent, with_pip=True, symlinks=os.name != "nt")
    if "--dev" in sys.argv:
        sys.exit(not pip("--no-deps", "-r", "requirements-dev.txt"))
    has_gpu = shutil.which("nvidia-smi") is not None
    if not (
        pip("--no-deps", "-r", "requirements.txt")
        and (
            succeeds("python", "-m", "pip", "show", "torch", quietly=True)
            or any(pip("--no-warn-conflicts", *build) for build in torch_builds(sys.platform, has_gpu))
        )
        and pip("--no-deps", "-e", ".")
    ):
        sys.exit("The install failed; pip's message is above.")
    if not pip("--no-deps", "pydensecrf2==1.1"):
        print("There is no C++ compiler, so coronary will run without its CRF.")
    if not succeeds("ctlabel", "fetch"):
        print("Prompts will give rougher outlines until ctlabel fetch has run.")
    print(f"Installed. Start the server with: {BIN / 'ctlabel'} serve --studies YOUR_FOLDER")


if __name__ == "__main__":
    main()
