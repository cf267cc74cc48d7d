"""ctlabel users and cohort."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ctlabel.cli.common import Studies, say, show_table
from ctlabel.errors import Refusal

if TYPE_CHECKING:
    from ctlabel.store.accounts import Accounts

users = typer.Typer(
    help="Add, list, change and disable accounts. With any account, the server asks for a login.", no_args_is_help=True
)
Name = Annotated[str, typer.Argument(help="The name to log in with, which also signs their labels.")]
ROLE_HELP = "annotator, reviewer or admin."


@users.command("add")
def add_user(name: Name, studies: Studies, role: Annotated[str, typer.Option(help=ROLE_HELP)] = "annotator") -> None:
    """Add an account. It asks for the password, or reads it from standard input."""
    from ctlabel.store.accounts import checked_role

    accounts = _accounts(studies)
    is_first = not accounts.exist()
    accounts.add(name, checked_role(role), _password())
    say(f"Added {name} as {role}." + " From now on the server asks everyone to log in." * is_first)


@users.command("list")
def list_users(studies: Studies) -> None:
    """List the accounts."""
    if accounts := _accounts(studies).all():
        show_table(
            ("Name", "Role", "State"), ((a.name, a.role, "disabled" if a.disabled else "enabled") for a in accounts)
        )
    else:
        say("There are no accounts, so the server asks for no login.")


@users.command("change")
def change_user(
    name: Name,
    studies: Studies,
    role: Annotated[str | None, typer.Option(help=ROLE_HELP)] = None,
    password: Annotated[
        bool, typer.Option("--password", help="Ask for a new password. This signs the person out.")
    ] = False,
    enable: Annotated[bool, typer.Option("--enable", help="Let a disabled account log in again.")] = False,
) -> None:
    """Change an account's role or password, or enable it again."""
    if not (role or password or enable):
        raise Refusal("Say what to change: --role, --password or --enable.")
    accounts = _accounts(studies)
    account = accounts.get(name)
    accounts.change(name, role=role, password=_password() if password else None, disabled=False if enable else None)
    say(f"Changed {account.name}.")


@users.command("disable")
def disable_user(name: Name, studies: Studies) -> None:
    """Sign an account out everywhere, and keep it out. Its labels stay."""
    _accounts(studies).change(name, disabled=True)
    say(f"Disabled {name}.")


def cohort(
    studies: Studies,
    table: Annotated[
        Path | None, typer.Argument(metavar="[LIST]", help="A text, CSV or Excel file of Study Instance UIDs.")
    ] = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="Remove the list, and offer all that the search filter finds.")
    ] = False,
) -> None:
    """Serve only the listed studies of a PACS. Without a list, say how many are listed."""
    from ctlabel.store.pacs.cohort import cohort_size, read_study_uids, set_cohort, studies_not_found
    from ctlabel.store.site import Site

    site = Site(studies)
    if site.pacs is None:
        raise Refusal(f"{studies} is a folder; a cohort chooses among the studies of a PACS.")
    if table and clear:
        raise Refusal("Give a list or --clear, not both.")
    if table or clear:
        set_cohort(site.index, read_study_uids(table) if table else [])
    if not (size := cohort_size(site.index)):
        say("There is no cohort, so every series that the search filter finds is served.")
        return
    site.studies.refresh()
    say(f"The cohort has {size} studies, with {site.studies.count()} series to label.")
    if missing := studies_not_found(site.index):
        say(f"The PACS has no matching series of {len(missing)} of them: {', '.join(missing[:10])}", error=True)


def _accounts(studies: str) -> "Accounts":
    from ctlabel.store.accounts import Accounts
    from ctlabel.store.index import Index
    from ctlabel.store.site import Place

    return Accounts(Index(Place.of(studies).state))


def _password() -> str:
    """Never an option, which other users of the machine could read in the list of processes."""
    if sys.stdin.isatty():
        return typer.prompt("Password", hide_input=True, confirmation_prompt=True)
    return sys.stdin.readline().rstrip("\r\n")
