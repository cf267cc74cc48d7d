"""Arguments and output that the commands share. Commands import the rest when they run, so that help is instant."""

import getpass
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table

from ctlabel.errors import Refusal

Studies = Annotated[
    str, typer.Option("--studies", "-s", help="The studies folder or DICOMweb address, as given to the server.")
]
Model = Annotated[
    str,
    typer.Argument(
        help="lung, lung_nodule, lung_nodule_click, mediastinum, lymph_node, lymph_node_boxes, heart, coronary, "
        "liver, liver_grade, prompt, or one that this site has trained."
    ),
]
Options = Annotated[list[str] | None, typer.Option("--option", metavar="NAME=VALUE", help="A model's option.")]
Author = Annotated[str | None, typer.Option(help="Recorded with the revisions.", show_default="your login name")]


def say(text: str, *, error: bool = False) -> None:
    typer.echo(_printable(text), err=error)


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*(_printable(str(cell)) for cell in row))
    # Names are users' text, not Rich markup; and a wide table is better than a cut id.
    Console(markup=False, emoji=False, highlight=False, width=400).print(table)


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def parse_pairs(pairs: Sequence[str] | None) -> dict[str, str]:
    if malformed := [pair for pair in pairs or () if "=" not in pair]:
        raise Refusal(f"--option takes NAME=VALUE, not {malformed[0]!r}.")
    return {name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs or ())}


def author_or_login(author: str | None) -> str:
    return author or getpass.getuser()


def _printable(text: str) -> str:
    """A name from a file must not be able to steer the terminal."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
