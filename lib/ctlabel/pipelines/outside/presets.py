"""The tools that ctlabel knows how to run, and the environments that it makes for them."""

import json
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ctlabel.errors import NotFound, Refusal
from ctlabel.pipelines.outside.pipeline import SCRIPTS
from ctlabel.pipelines.outside.process import run_program

DESCRIBING_SECONDS, INSTALLING_SECONDS = 300, 3600


@dataclass(frozen=True)
class Preset:
    """`module` is what its Python must be able to import, and `program` a command that is installed beside that."""

    key: str
    title: str
    packages: tuple[str, ...]
    module: str
    program: str
    options: tuple[str, ...] = ()

    def command(self, python: Path, settings: Mapping[str, str]) -> list[str]:
        """Return the command without its input and output."""
        if unknown := settings.keys() - {*self.options, "folder"}:
            known = f"its options are {', '.join(self.options)}" if self.options else "it has none"
            raise Refusal(f"{self.title} has no option {min(unknown)[:40]!r}; {known}.")
        return [str(python), f"{{scripts}}/run_{self.key}.py", json.dumps(dict(settings))]

    def about(self, command: list[str]) -> dict[str, Any]:
        """Ask the tool for its structures and notes, which also shows that it is installed."""
        with tempfile.TemporaryDirectory(prefix="ctlabel-") as folder:
            run_program(
                self.title,
                [word.replace("{scripts}", str(SCRIPTS)) for word in command],
                Path(folder),
                DESCRIBING_SECONDS,
            )
            return json.loads(Path(folder, "about.json").read_bytes())

    @property
    def environment(self) -> Path:
        return Path.home() / ".cache" / "ctlabel" / "tools" / self.key

    def installed_python(self) -> Path | None:
        """Find the environment that ctlabel made, else the one that the tool's command is in, else ctlabel's own."""
        if (self.environment / "installed").exists():
            return _python_in(self.environment)
        if (program := shutil.which(self.program)) and (
            python := _python_in(Path(program).resolve().parent.parent)
        ).exists():
            return python
        return Path(sys.executable) if find_spec(self.module) else None

    def install(self) -> Path:
        """Make an environment with the tool from the package index, and return its Python."""
        self.environment.mkdir(parents=True, exist_ok=True)
        python = _python_in(self.environment)
        for command in ([sys.executable, "-m", "venv", "."], [str(python), "-m", "pip", "install", *self.packages]):
            run_program(f"Installing {self.title}", command, self.environment, INSTALLING_SECONDS)
        (self.environment / "installed").touch()
        return python


LUNGMASK = Preset("lungmask", "lungmask", ("lungmask>=0.2.20",), "lungmask", "lungmask", ("model", "weights"))
TOTALSEGMENTATOR = Preset(
    "totalsegmentator",
    "TotalSegmentator",
    ("TotalSegmentator>=2.10,<3",),
    "totalsegmentator",
    "TotalSegmentator",
    ("task", "fast"),
)
NNUNET = Preset("nnunet", "nnU-Net", ("nnunetv2>=2.6,<3",), "nnunetv2", "nnUNetv2_predict", ("mirroring",))
BUNDLE = Preset(
    "bundle", "A MONAI bundle", ("monai[nibabel,ignite,fire,scipy,skimage,einops,pyyaml,tqdm]",), "monai", ""
)


def preset_for(source: str) -> tuple[Preset, Path | None]:
    """Recognise a tool by its name, or a model by its folder, which is then returned too."""
    if named := {preset.key: preset for preset in (LUNGMASK, TOTALSEGMENTATOR)}.get(source.lower()):
        return named, None
    folder = Path(source).expanduser().resolve()
    if not folder.is_dir():
        raise NotFound(f"--from takes lungmask, totalsegmentator or a model's folder, and {source} is none of them.")
    if (folder / "configs" / "metadata.json").exists() and any(folder.glob("configs/inference.*")):
        return BUNDLE, folder
    trained = [path.parent for depth in ("", "*/", "*/*/") for path in sorted(folder.glob(f"{depth}plans.json"))]
    if len(trained) > 1:
        raise Refusal(f"{source} holds several nnU-Net models; name one of {', '.join(map(str, trained))}.")
    if not trained:
        raise Refusal(
            f"{source} is neither an nnU-Net v2 results folder, which has plans.json, nor a MONAI bundle, which has "
            "configs/metadata.json and configs/inference.json."
        )
    return NNUNET, trained[0]


def _python_in(environment: Path) -> Path:
    return environment / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
