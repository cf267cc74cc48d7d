import numpy as np
import pytest

from ctlabel.synthetic.chest import synthetic_chest
from tests.support.scans import chest


def test_a_seed_gives_one_scan():
    assert synthetic_chest(1, spacing_mm=(2.5, 2.5, 3.0)).volume.fingerprint == chest(1).volume.fingerprint
    assert chest(1).volume.fingerprint != chest(2).volume.fingerprint


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_anatomy_is_a_patients(seed):
    scan = chest(seed)
    x = {name: np.nonzero(mask)[2].mean() for name, mask in scan.truth.items() if mask.any()}
    assert x["right_lung"] < x["trachea"] < x["heart"] < x["left_lung"]
    assert x["liver"] < x["trachea"]
    assert np.sum([mask for name, mask in scan.truth.items() if name != "lung_nodule"], axis=0).max() == 1
    assert 1500 < scan.truth["left_lung"].sum() * scan.volume.grid.voxel_ml < 3500
    assert -900 < np.median(scan.volume.hu[scan.truth["right_lung"]]) < -750
