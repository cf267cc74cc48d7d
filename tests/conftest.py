import os

if "PYTEST_XDIST_WORKER" in os.environ:  # before torch is imported; the processes share the cores
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

import pytest
from hypothesis import HealthCheck, settings

from public_data.scans import DATA
from tests.support.needs import require
from tests.support.scans import small_scan, write

pytest_plugins = ["tests.support.commands", "tests.support.pacs"]
settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.pop("CTLABEL_STATE", None)


@pytest.fixture(scope="session")
def public_data():
    require(DATA.is_dir(), "the public CT data")
    return DATA


@pytest.fixture
def site(tmp_path):
    """A site with two small scans, `a` and `b`."""
    from ctlabel.store.site import Site

    for seed, name in enumerate("ab"):
        write(small_scan(seed), tmp_path / "studies" / f"{name}.nii.gz")
    opened = Site(tmp_path / "studies")
    opened.studies.refresh()
    return opened


@pytest.fixture
def client(site):
    """The app on `site`, with models that draw fixed blocks."""
    from tests.support.viewers import with_fixed_models

    return with_fixed_models(site.folder)


@pytest.fixture
def viewer(client, tmp_path):
    """Makes an annotator's Slicer. Without a name, it has Slicer's default client id."""
    from tests.support.viewers import Viewer

    return lambda *name: Viewer(client, tmp_path, *name)
