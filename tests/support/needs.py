import os

import pytest


def require(present, what):
    """Skip where something is absent, but never in CI."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not here")
