"""The command's entry point."""

import atexit
import gc
import sys
from collections.abc import Callable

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
_BY_TASK: dict[str, dict[str, Callable[..., None]]] = {
    "Label studies": {"serve": serving.serve, "ohif": serving.ohif, "samples": serving.samples, "fetch": serving.fetch},
    "Get results out": {"predict": predicting.predict, "batch": cohorts.batch, "export": labels.export_labels},
    "Manage labels": {
        "import": labels.import_labels,
        "history": labels.history,
        "withdraw": labels.withdraw,
        "labs": labs.labs,
    },
    "Train and test models": {
        "add-structure": labels.add_structure,
        "train": learning.train,
        "models": learning.models,
        "evaluate": evaluating.evaluate,
    },
    "Bring or share a model": {
        "add-model": sharing.add_model,
        "remove-model": sharing.remove_model,
        "export-model": sharing.export_model,
    },
    "Run a team": {"report": cohorts.report, "cohort": team.cohort},
    "Back up and move": {"backup": upkeep.backup, "restore": upkeep.restore, "check": upkeep.check},
}
for _task, _commands in _BY_TASK.items():
    for _name, _command in _commands.items():
        app.command(_name, rich_help_panel=_task)(_command)
app.add_typer(team.users, name="users", rich_help_panel="Run a team")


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
