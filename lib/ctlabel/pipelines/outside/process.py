"""Running another tool's program, so that whatever it does ends in one message."""

import contextlib
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import psutil

from ctlabel import watching
from ctlabel.errors import ToolFailed

POLL_SECONDS = 0.2
TAIL_BYTES, LAST_LINES = 4000, 4
MAX_OUTPUT_BYTES = 200_000_000
_SECRETS = ("MONAI_LABEL_", "CTLABEL_")


def run_program(name: str, command: Sequence[str], folder: Path, seconds: float) -> str:
    """Run a command in `folder`, with no shell, and return its last words. It is killed however this ends."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith(_SECRETS)}
    with tempfile.TemporaryFile("a+b") as log:
        try:
            process = psutil.Popen(
                command,
                cwd=folder,
                env={**environment, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        except OSError as error:
            raise ToolFailed(f"{name} could not be started: {command[0]}: {error.strerror}.") from error
        started, family = time.monotonic(), set[psutil.Process]()
        try:
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    family.update(process.children(recursive=True))
                spent = time.monotonic() - started
                watching.report(f"{name}, {spent:.0f} s. {''.join(_last_lines(log)[-1:])}")
                if spent > seconds or log.tell() > MAX_OUTPUT_BYTES:
                    fault = f"it had not finished in {seconds:g} s" if spent > seconds else "it wrote without end"
                    raise ToolFailed(f"{name} was stopped, as {fault}. {_last_words(log)}")
                time.sleep(min(POLL_SECONDS, spent / 10 + 0.01))
        finally:
            for member in (process, *family):
                with contextlib.suppress(psutil.Error):
                    member.kill()
            process.wait()
        if process.returncode:
            how = (
                "was killed, perhaps for lack of memory"
                if process.returncode < 0
                else f"failed with status {process.returncode}"
            )
            raise ToolFailed(f"{name} {how}. {_last_words(log)}")
        return _last_words(log)


def _last_lines(log: IO[bytes]) -> list[str]:
    log.seek(max(log.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
    text = re.sub(r"\x1b\[[\d;]*\w", "", log.read().decode(errors="replace"))
    return [" ".join(line.split())[:300] for line in text.splitlines() if line.strip()][-LAST_LINES:]


def _last_words(log: IO[bytes]) -> str:
    lines = _last_lines(log)
    return f"Its last words: {' | '.join(lines)}" if lines else "It said nothing."
