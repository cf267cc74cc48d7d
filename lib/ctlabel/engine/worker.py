"""The server's trainer process: python -m ctlabel.engine.worker STUDIES RUN_ID SERVER_PID"""

import contextlib
import os
import sys
import threading
import time

import psutil

NICENESS = 5  # a quarter of a core that it has to share; at the lowest priority it would get next to nothing


def main() -> None:
    # Both come before torch is imported: its threads inherit the priority, and the import takes seconds.
    process = psutil.Process()
    process.nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if sys.platform == "win32" else max(NICENESS, process.nice()))
    threading.Thread(target=_end_with, args=(int(sys.argv[3]),), daemon=True).start()

    from ctlabel.engine.training import carry_out
    from ctlabel.errors import Busy
    from ctlabel.learning.runs import Runs
    from ctlabel.store.site import Site

    site = Site(sys.argv[1])
    with contextlib.suppress(Busy), Runs(site).exclusively():
        carry_out(site, int(sys.argv[2]))


def _end_with(server_pid: int) -> None:
    """End when the server does, however it dies. Waiting on a pipe would hang NumPy's import on Windows."""
    with contextlib.suppress(psutil.Error):
        server = psutil.Process(server_pid)
        while server.is_running() and server.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


if __name__ == "__main__":
    main()
