"""Kills the server at random moments while two annotators save, and checks every label that it acknowledged."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from ctlabel.server.launch import serve
from tests.support.kills import kill_during_saves
from tests.support.servers import Server, answers, wait_for


class ForkedServer(Server):
    """`ctlabel serve`, forked from a process that has only done its imports, which take most of a start."""

    def start(self) -> "ForkedServer":
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["ctlabel.server.launch", "ctlabel.server.app"])
        self.forked = context.Process(target=_serve, args=(str(self.studies), self.port, self.log))
        self.forked.start()
        wait_for(lambda: answers(self.url), 180, "the server")
        return self

    def kill(self) -> None:
        self.forked.kill()
        self.forked.join()


def _serve(studies: str, port: int, log: Path) -> None:
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    serve(studies, "127.0.0.1", port, [("retrain_after", "0"), ("models", "lung")])


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    with tempfile.TemporaryDirectory() as scratch:
        print(
            "{} kills, each followed by a restart: {} submits acknowledged, {} lost".format(
                count, *kill_during_saves(count, Path(scratch), ForkedServer)
            )
        )
