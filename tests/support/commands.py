"""The ctlabel command, run in this process."""

import sys

import pytest

from ctlabel.cli.main import main


@pytest.fixture
def ctlabel_command(capsys, monkeypatch):
    """Returns the exit status and everything printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ctlabel", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, "".join(capsys.readouterr())

    return run
