"""ctlabel add-model, remove-model and export-model."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctlabel.cli.common import Options, Studies, parse_pairs, say, showing_progress
from ctlabel.errors import NotFound, Refusal

if TYPE_CHECKING:
    from ctlabel.pipelines.outside.presets import Preset

MAX_NAMED = 20


def add_model(
    name: Annotated[str, typer.Argument(help="What to call the model here.")],
    studies: Studies,
    source: Annotated[
        str | None,
        typer.Option("--from", help="lungmask, totalsegmentator, an nnU-Net v2 results folder or a MONAI bundle."),
    ] = None,
    command: Annotated[
        str | None, typer.Option(help="Any other program, as a command with {input} and {output} in it.")
    ] = None,
    names: Annotated[str | None, typer.Option(metavar="NAME,NAME", help="The structures of values 1, 2, ...")] = None,
    python: Annotated[str | None, typer.Option(metavar="EXE", help="The Python that has the tool.")] = None,
    install: Annotated[
        bool, typer.Option("--install", help="Install the tool without asking, if it is not found.")
    ] = False,
    default_for: Annotated[
        list[str] | None,
        typer.Option(metavar="STRUCTURE", help="Other models that need this structure take it from this tool."),
    ] = None,
    timeout: Annotated[int, typer.Option(metavar="SECONDS", min=1, help="When to give up on a scan.")] = 3600,
    option: Options = None,
) -> None:
    """Add another tool's model, or one that another site has exported."""
    if (source is None) == (command is None):
        raise Refusal("Give either --from or --command.")
    from ctlabel.engine import adding, bundles
    from ctlabel.store.site import Site

    site, listed = Site(studies), names.split(",") if names else []
    if source and bundles.is_ours(Path(source)):
        say(f"{name} serves the bundle as version {bundles.take_in(site, name, Path(source))}, and retrains from it.")
        return
    adding.check_name(site, name)

    def may_install(preset: "Preset") -> bool:
        question = f"Install {preset.title} into {preset.environment}? That downloads several GB"
        return install or (sys.stdin.isatty() and typer.confirm(question))

    if command:
        program = adding.of_command(command, listed)
    else:
        with showing_progress():
            program = adding.of_source(source or "", python, parse_pairs(option), listed, may_install)
    structures = list(adding.add_tool(site, name, program, timeout, default_for or ()).values)
    more = f" and {len(structures) - MAX_NAMED} more" * (len(structures) > MAX_NAMED)
    say("\n".join([f"Added {name}, which draws {', '.join(structures[:MAX_NAMED])}{more}.", *program.notes]))


def remove_model(name: Annotated[str, typer.Argument(help="Another tool's model.")], studies: Studies) -> None:
    """Stop offering another tool's model. The labels that it began and the models that it taught stay."""
    from ctlabel.store.site import Site

    definitions = Site(studies).definitions
    if name not in definitions.tools():
        raise NotFound(
            f"{name[:60]!r} is not one of the added tools: {', '.join(definitions.tools()) or 'there is none'}."
        )
    definitions.remove_tool(name)
    say(f"Removed {name}.")


def export_model(
    model: Annotated[str, typer.Argument(help="A built-in model, or one of this site's.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A new folder.")],
    studies: Annotated[str | None, typer.Option("--studies", "-s", help="The site whose version to export.")] = None,
) -> None:
    """Write the served version of a model as a MONAI bundle, which holds nothing of any patient."""
    from ctlabel.engine import bundles
    from ctlabel.store.site import Site

    needs = bundles.export_model(Site(studies) if studies else None, model, output)
    say(f"Wrote {output}. It needs {needs}; docs/README.md says how to run it.")
