"""Adding another tool's model to a site. Only the command line calls this, as a model is a program."""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctlabel.catalog.names import model_name_for, name_key
from ctlabel.datasets import nnunet
from ctlabel.datasets.json_files import read_json_object
from ctlabel.engine.registry import is_reserved
from ctlabel.errors import NotFound, Refusal, TooLarge
from ctlabel.imaging.label_files import MAX_SEGMENTS
from ctlabel.pipelines.outside.presets import NNUNET, Preset, preset_for
from ctlabel.store.definitions import Tool
from ctlabel.store.site import Site


@dataclass(frozen=True)
class Program:
    """A tool as the operator described it. `values` are by the tool's own names."""

    title: str
    command: list[str]
    values: dict[str, list[int]]
    notes: Sequence[str] = ()


def of_command(text: str, names: Sequence[str]) -> Program:
    """Read a command as a shell would split it. It runs in another folder, so its paths are made absolute."""
    try:
        program, *arguments = [word.strip('"') for word in shlex.split(text, posix=sys.platform != "win32")] or [""]
    except ValueError as error:
        raise Refusal(f"--command cannot be read: {error}.") from error
    if not all(mark in " ".join(arguments) for mark in ("{input}", "{output}")) or not names:
        raise Refusal(
            "A command needs {input} for the scan and {output} for its label map, and --names for its values."
        )
    if (found := shutil.which(str(Path(program).expanduser()))) is None:
        raise NotFound(f"There is no program {program[:200]!r}.")
    arguments = [str(Path(word).absolute()) if _is_a_file_here(word) else word for word in arguments]
    return Program(Path(program).name, [str(Path(found).absolute()), *arguments], _by_name(dict(enumerate(names, 1))))


def of_source(
    source: str,
    python: str | None,
    options: Mapping[str, str],
    names: Sequence[str],
    may_install: Callable[[Preset], bool],
) -> Program:
    """Prepare a tool that ctlabel knows. `may_install` is asked if no environment has it."""
    preset, folder = preset_for(source)
    settings = {
        name: str(Path(value).absolute()) if _is_a_file_here(value) else value for name, value in options.items()
    }
    settings |= {"folder": str(folder)} if folder else {}
    if python and not (python := shutil.which(str(Path(python).expanduser()))):
        raise NotFound("--python must be the Python program of the environment that has the tool.")
    found = Path(python).absolute() if python else preset.installed_python()
    if found is None and not may_install(preset):
        raise Refusal(
            f"{preset.title} is not installed. Give its environment with --python, or let --install make one."
        )
    command = preset.command(found or preset.install(), settings)
    about = preset.about(command)
    values = _by_name(dict(enumerate(names, 1)) or about.get("names", {}))
    if preset == NNUNET and folder:
        if len(read_json_object(folder / "dataset.json").get("channel_names", ())) > 1:
            raise Refusal(f"{source} needs several images of each case, and ctlabel has one CT to give it.")
        values = values or nnunet.values_by_name(folder / "dataset.json")
    return Program(preset.title, [*command, "{input}", "{output}"], values, about["notes"])


def add_tool(site: Site, name: str, program: Program, seconds: int, default_for: Sequence[str]) -> Tool:
    """Store the model. One of the same name that is also another tool's is replaced."""
    check_name(site, name)
    values = dict[str, list[int]]()
    for given, own in nnunet.by_standard_name(program.values, program.title).items():
        if given != nnunet.IGNORE:
            values.setdefault(site.labels.known_as(given), []).extend(own)
    if not values:
        raise Refusal(f"{program.title} does not say what its values are; give them with --names.")
    if len(values) > MAX_SEGMENTS:
        raise TooLarge(f"{program.title} has {len(values)} structures; the limit is {MAX_SEGMENTS}.")
    defaults = [site.labels.known_as(structure) for structure in default_for]
    if unknown := set(defaults) - values.keys():
        raise Refusal(f"{program.title} does not draw {min(unknown)}; it draws {', '.join(values)}.")
    tool = Tool(program.title, program.command, values, seconds, defaults, time.time())
    site.definitions.put_tool(name, tool)
    return tool


def check_name(site: Site, name: str) -> None:
    if name != model_name_for(name) or is_reserved(name) or name in site.definitions.models():
        raise Refusal(f"The name {name[:60]!r} is taken, or is not made of lower-case letters, digits and underscores.")


def _by_name(names: Mapping[int, str]) -> dict[str, list[int]]:
    values = dict[str, list[int]]()
    for value, name in names.items():
        if int(value) and name_key(name) != "background":
            values.setdefault(name.strip(), []).append(int(value))
    return values


def _is_a_file_here(word: str) -> bool:
    """A bare word such as `lung` is no path, although a folder here may have that name."""
    return len(word) < 1000 and any(mark in word for mark in "./\\") and "\n" not in word and os.path.exists(word)
