"""The command's entry point."""

import atexit
import gc
import sys

import typer

from ctlabel.cli import cohorts, evaluating, labels, labs, learning, predicting, serving, sharing, team, upkeep
from ctlabel.cli.common import say
from ctlabel.errors import Refusal

app = typer.Typer(
    help="Auto-labels for chest and liver CT that learn from corrections. For research; not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(predicting.predict)
app.command()(cohorts.batch)
app.command()(serving.serve)
app.command()(serving.ohif)
app.command()(serving.samples)
app.command()(serving.fetch)
app.command()(labels.history)
app.command()(labels.withdraw)
app.command("import")(labels.import_labels)
app.command("export")(labels.export_labels)
app.command("add-structure")(labels.add_structure)
app.command()(learning.train)
app.command()(learning.models)
app.command("add-model")(sharing.add_model)
app.command("remove-model")(sharing.remove_model)
app.command("export-model")(sharing.export_model)
app.command()(evaluating.evaluate)
app.command()(cohorts.report)
app.add_typer(team.users, name="users")
app.command()(team.cohort)
app.command()(labs.labs)
app.command()(upkeep.backup)
app.command()(upkeep.restore)
app.command()(upkeep.check)


def main() -> None:
    atexit.register(gc.freeze)  # or Python would walk through all of PyTorch's objects once more as it exits
    try:
        app()
    except Refusal as refusal:
        say(str(refusal), error=True)
        sys.exit(1)
    except OSError as error:
        say(f"{error.filename or 'A file'}: {error.strerror or error}.", error=True)
        sys.exit(1)
