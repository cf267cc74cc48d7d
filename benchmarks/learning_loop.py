"""The whole loop over HTTP, on synthetic patients: corrections go in, and the served model comes to follow them."""

import tempfile
from pathlib import Path

from tests.support.conventions import both, follow_convention, with_main_bronchi, without_the_hila

if __name__ == "__main__":
    for chosen in (with_main_bronchi, without_the_hila, both):
        with tempfile.TemporaryDirectory() as scratch:
            outcome = follow_convention(chosen, Path(scratch), (1.5, 1.5, 2.5))
        print(
            f"{chosen.__name__}: {outcome.wrong_before} wrong voxels, then {outcome.wrong_after},"
            f" of which in the bronchi {outcome.bronchi}; {outcome.seconds:.0f} s"
        )
        print(f"  {outcome.verdict}", flush=True)
