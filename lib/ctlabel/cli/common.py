"""Arguments and output that the commands share. Commands import the rest when they run, so that help is instant."""

import gc
import getpass
import importlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.live import Live
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from ctlabel.errors import Refusal
from ctlabel.watching import watched_by

Studies = Annotated[
    str, typer.Option("--studies", "-s", help="The studies folder or DICOMweb address, as given to the server.")
]
Model = Annotated[
    str,
    typer.Argument(
        help="lung, lung_nodule, lung_nodule_click, mediastinum, lymph_node, lymph_node_boxes, heart, coronary, "
        "liver, liver_grade, prompt, or one of this site's. chest, or names with commas between them, runs several."
    ),
]
Options = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="NAME=VALUE", help="An option of the model, such as sensitivity=high."),
]
Approved = Annotated[bool, typer.Option("--approved", help="Use only labels that a reviewer has approved.")]
Author = Annotated[
    str | None, typer.Option(help="The name that the history gives for this change.", show_default="your login name")
]


def load_models() -> None:
    """Import the engine, and PyTorch with it. Collecting garbage meanwhile would add a quarter, and free nothing."""
    gc.disable()
    try:
        importlib.import_module("ctlabel.engine.api")
    finally:
        gc.freeze()
        gc.enable()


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


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show what another tool says as it works, on one line of a terminal. Ctrl+C stops it."""
    with ExitStack() as stack:
        shown: list[Live] = []

        def show(text: str) -> None:
            if not shown:  # only now, as a question may have to be asked first
                shown.append(stack.enter_context(Live(console=Console(stderr=True), transient=True)))
            shown[0].update(Text(_printable(text), no_wrap=True))

        with watched_by(show if sys.stderr.isatty() else lambda text: None):
            yield


def parse_pairs(pairs: Sequence[str] | None, form: str = "--option takes NAME=VALUE") -> dict[str, str]:
    if malformed := [pair for pair in pairs or () if "=" not in pair]:
        raise Refusal(f"{form}, not {malformed[0]!r}.")
    return {name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs or ())}


def author_or_login(author: str | None) -> str:
    return author or getpass.getuser()


def _printable(text: str) -> str:
    """A name from a file must not be able to steer the terminal."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
