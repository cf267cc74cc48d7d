"""The manual's links, and its task pages followed word for word."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.needs import require
from tests.support.servers import PASSWORD, REPOSITORY, Server

TASKS = ("first-study", "correct-fast", "own-structure", "other-models", "team", "results", "backup")
PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md"), *REPOSITORY.glob("lib/**/MODEL_CARD.md")]
BIN = Path(sys.executable).parent


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_its_page_and_heading():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)(\S+?)\)", page.read_text("utf-8"))]
    assert len(links) > 100
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), f"{page.name}: {link}"
        assert not anchor or anchor in anchors(target), f"{page.name}: {link}"


def practice_steps(text):
    """Yield each command, and each Python example, that works in the practice folder."""
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if "practice/" in block and language == "python":
            yield ["python", "-c", block]
        elif "practice/" in block:
            yield from (shlex.split(line, comments=True) for line in block.splitlines())


@pytest.mark.manual
@pytest.mark.parametrize("task", TASKS)
def test_a_task_page_works_from_an_empty_folder(task, tmp_path):
    text = (REPOSITORY / "docs" / f"{task}.md").read_text(encoding="utf-8")
    activated, steps = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}, list(practice_steps(text))
    assert len(steps) >= 3
    for step in steps:
        if step[1] in ("serve", "ohif"):
            require(step[1] == "serve" or shutil.which("Orthanc", path="/usr/sbin"), "Orthanc")
            at = step.index("--studies")
            with Server(step[at + 1], tmp_path / "log", command=step[:at] + step[at + 2 :]):
                continue
        done = subprocess.run(step, cwd=tmp_path, env=activated, input=f"{PASSWORD}\n", capture_output=True, text=True)
        assert done.returncode == 0, f"{shlex.join(step)}\n{done.stdout}{done.stderr}"
        print(f"$ {shlex.join(step)}\n{done.stdout}{done.stderr}")
        assert step[1] != "train" or "Now served" in done.stdout
    (picture,) = re.findall(r"!\[.*\]\(images/(.*)\)", text)
    assert (tmp_path / "practice" / picture).exists() == ("--preview" in text)
