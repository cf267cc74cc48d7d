"""The server's trainer process: python -m ctlabel.engine.worker STUDIES RUN_ID"""

import contextlib
import os
import sys
import threading

import psutil

NICENESS = 5  # a quarter of a core that it has to share; at the lowest priority it would get next to nothing


def main() -> None:
    # Both come before torch is imported: its threads inherit the priority, and the import takes seconds.
    psutil.Process().nice(psutil.BELOW_NORMAL_PRIORITY_CLASS if sys.platform == "win32" else max(NICENESS, os.nice(0)))
    threading.Thread(target=_end_with_parent, daemon=True).start()

    from ctlabel.engine.training import carry_out
    from ctlabel.errors import Busy
    from ctlabel.learning.runs import Runs
    from ctlabel.store.site import Site

    site = Site(sys.argv[1])
    with contextlib.suppress(Busy), Runs(site).exclusively():
        carry_out(site, int(sys.argv[2]))


def _end_with_parent() -> None:
    """The server holds the other end of standard input, which closes however the server dies."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    main()
