import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ctlabel
from ctlabel.engine.registry import PIPELINES
from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.mask import Mask, separate
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.learning.versions import Versions, load_weights
from ctlabel.metrics.overlap import dice
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.cubes import Cube, random_turn
from ctlabel.pipelines.common.pipeline import Case, Truth
from ctlabel.pipelines.common.transform import to_array, to_meta_tensor
from ctlabel.pipelines.nodule.clicks import outline_clicked
from ctlabel.pipelines.nodule.dense import dense_candidates
from ctlabel.pipelines.nodule.findings import describe
from ctlabel.pipelines.nodule.learner import NoduleLearner
from ctlabel.pipelines.nodule.networks import NoduleUNet, unet
from ctlabel.pipelines.nodule.region import lung_region
from ctlabel.pipelines.nodule.solid_tissue import solid_tissue
from ctlabel.pipelines.nodule.transforms import NoduleCandidatesd, ScaleLungsd
from ctlabel.store.site import Site
from ctlabel.synthetic.lung_disease import DiseasedChest
from public_data.nodules import crops, scan_nodules
from public_data.scans import REFERENCE_SERIES, chest_scan
from tests.support.clicking import crop_dice
from tests.support.scans import array, chest, reoriented, write
from tests.support.servers import get_result, in_process, on_grid_of, put_label

LEARNER = NoduleLearner()
FINE = {"spacing_mm": (1.25, 1.25, 2.0)}
SETTINGS = {"architecture": "plain", "width": 8, "detector": "candidates"}
PUBLISHED = {"architecture": "published", "width": 2, "detector": "published"}


def with_nodules():
    return chest(5, nodules_mm=(8, 42), wall_nodules_mm=(14,), **FINE)


def ijk(scan, number):
    return scan.volume.grid.to_index(scan.nodule_centres_lps_mm[number]).round().astype(int).tolist()


def ball(diameter_mm, hu=30, core_mm=0):
    """A nodule alone in a small crop."""
    grid = Grid((64, 64, 32), (0.7, 0.7, 1.25))
    distance = np.sqrt(
        sum(
            ((axis - axis.mean()) * mm) ** 2
            for axis, mm in zip(np.indices(grid.shape, sparse=True), grid.spacing_kji, strict=True)
        )
    )
    values = (
        -850
        + (hu + 850) * np.clip(diameter_mm / 2 - distance + 0.5, 0, 1)
        + np.random.default_rng(0).normal(0, 20, grid.shape)
    )
    return Volume(np.where(distance < core_mm / 2, 30, values).astype(np.int16), grid), distance < diameter_mm / 2


def test_the_published_network_has_39_convolutions_and_its_published_size():
    with torch.device("meta"):
        network = NoduleUNet()
        assert network(torch.empty(6, 1, 16, 96, 96)).shape == (6, 1, 16, 96, 96)
    layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.Conv3d | torch.nn.ConvTranspose3d)]
    assert len(layers) == 39
    assert sorted({layer.out_channels for layer in layers}) == [1, 32, 64, 128, 256, 512]
    assert [sum(layer.stride[0] == 2 for layer in layers), sum(layer.kernel_size[0] == 3 for layer in layers)] == [
        8,
        38,
    ]


def test_the_plain_network_is_of_equal_size():
    published, plain = (sum(p.numel() for p in unet(name, 5, 8).parameters()) for name in ("published", "plain"))
    assert plain == pytest.approx(published, rel=0.02)


@given(st.integers(0, 10**6))
def test_a_cube_samples_where_it_says(seed):
    rng = np.random.default_rng(seed)
    spacing, slope = rng.uniform(0.8, 2.5, 3), rng.normal(size=3)
    ramp = np.moveaxis(np.indices((90, 90, 90)), 0, -1) * spacing @ slope
    cube = Cube(rng.uniform(33, 38, 3), rng.uniform(0.5, 3), 8, random_turn(rng))
    assert np.median(np.abs(cube.cut(ramp, spacing).numpy() - cube.points_mm().numpy() @ slope)) < 1e-3
    assert np.allclose(cube.to_index(cube.points_mm()[1, 2, 3].numpy()), (1, 2, 3), atol=1e-3)


@given(st.integers(0, 10**6), st.sampled_from(["border", "zeros"]))
def test_a_straight_cube_equals_a_barely_turned_one_also_past_the_edge(seed, beyond):
    rng = np.random.default_rng(seed)
    spacing, noise = rng.uniform(0.5, 2.5, 3), rng.normal(size=rng.integers(3, 30, 3))
    place = (rng.uniform(-3, 25, 3), rng.uniform(0.5, 4), 8)
    straight, turned = (Cube(*place, np.eye(3) + tilt).cut(noise, spacing, beyond) for tilt in (0, 1e-12))
    assert np.allclose(straight, turned, atol=1e-4)


@pytest.mark.parametrize(
    ("hu", "core_mm", "expected"), [(30, 0, "solid"), (-620, 7, "part-solid"), (-620, 0, "ground-glass")]
)
def test_findings_of_a_known_ball(hu, core_mm, expected):
    volume, mask = ball(16, hu, core_mm)
    finding = describe(Mask.of(mask), volume, None, None)
    assert finding["solidity"] == expected
    assert (finding["long_axis_mm"], finding["short_axis_mm"]) == pytest.approx((16, 16), abs=0.8)
    assert finding["volume_ml"] == pytest.approx(np.pi / 6 * 1.6**3, rel=0.05)


def test_the_transforms_scale_the_lungs_and_mark_a_blob():
    hu, grid = np.full((40, 40, 40), -860, np.float32), Grid((40,) * 3, (1.0,) * 3)
    hu[17:23, 9:15, 25:31], hu[:, :, :4] = 20, 900
    data = {"image": to_meta_tensor(hu, grid), "lungs": to_meta_tensor(hu < 500, grid)}
    assert to_array(ScaleLungsd()(data)["scaled"])[0, 0, [0, 10]] == pytest.approx([1040 / 1400, 0.1])
    assert to_array(NoduleCandidatesd()(data)["candidates"])[19:21, 11:13, 27:29].max() == pytest.approx(7, abs=2)


@pytest.mark.parametrize(("diameter", "hu"), [(6, 30), (14, -600), (30, 30)])
def test_a_click_near_the_edge_outlines_a_nodule_in_a_crop_of_any_orientation(diameter, hu):
    volume, mask = ball(diameter, hu)
    image = reoriented(volume.image(), "AIR")
    point = image.TransformPhysicalPointToIndex(volume.grid.to_lps((31.5 + 0.4 * diameter / 0.7, 31, 15)).tolist())
    result = ctlabel.predict("lung_nodule_click", image, points=[point])
    assert result.image()[point] == 1
    assert dice(result.upright_labels > 0, mask) > 0.75


def test_a_click_in_the_middle_of_a_mass_outlines_all_of_it():
    scan = chest(5, nodules_mm=(60,))
    result = ctlabel.predict("lung_nodule_click", scan.volume.image(), points=[ijk(scan, 0)])
    assert dice(result.upright_labels > 0, scan.truth["lung_nodule"]) > 0.8


def test_a_whole_scan_gives_small_large_and_wall_nodules_with_their_side():
    scan = with_nodules()
    findings = ctlabel.predict("lung_nodule", scan.volume.image()).findings
    for centre, side, diameter in zip(scan.nodule_centres_lps_mm, ("right", "left", "right"), (8, 42, 14), strict=True):
        (found,) = [one for one in findings if np.linalg.norm(one["centre_lps_mm"] - centre) < diameter / 2]
        assert (found["side"], found["solidity"], found["is_mass"]) == (side, "solid", diameter > 30)
        assert found["long_axis_mm"] == pytest.approx(diameter, rel=0.35)


def test_clicks_change_what_the_lease_was_last_served(tmp_path):
    scan = with_nodules()
    write(scan.volume, tmp_path / "studies" / "c.nrrd")
    client, (small, large) = in_process(tmp_path / "studies"), (ijk(scan, 0), ijk(scan, 1))

    def click(who="ann", **points):
        return get_result(client, "lung_nodule_click", "c", tmp_path, who, label="lung_nodule", **points)

    first = array(click(foreground=[small]))
    both = click(foreground=[large])
    assert np.array_equal(array(both) * first, first)
    assert len(separate(array(both))) == 2
    assert click("bo", foreground=[large])[small] == 0

    edge = [large[0] + 12, *large[1:]]
    trimmed = click(foreground=[large], background=[edge, small])
    assert (both[edge], trimmed[edge], trimmed[small], trimmed[large]) == (1, 0, 0, 1)
    assert array(trimmed).sum() > 0.6 * (array(both) - first).sum()
    label = write(on_grid_of(array(trimmed), trimmed), tmp_path / "label.nrrd")
    assert put_label(client, "c", label, ["lung_nodule"]).json()["recorded"] == {"lung_nodule": "partial"}
    wrong_segment = client.post(
        "/infer/lung_nodule_click?image=c", data={"params": '{"label": "left_lung", "foreground": [[1, 1, 1]]}'}
    )
    assert "select that segment" in wrong_segment.text


@pytest.fixture(scope="module")
def case():
    scan = with_nodules()
    return Case(scan.volume, {name: scan.truth[name] for name in ("right_lung", "left_lung")})


def test_each_kind_of_label_teaches_only_what_it_shows(case):
    mask, shipped = with_nodules().truth["lung_nodule"], load_weights(LEARNER.shipped)
    truths = (Truth(mask), Truth(mask, outlined=False), Truth(mask, complete=False), Truth(np.zeros_like(mask)))
    outlined, boxed, partial, absent = (list(LEARNER.prepare(case, {"lung_nodule": one}, SETTINGS)) for one in truths)

    def parts_changed(examples):
        after = LEARNER.fit(examples, shipped, SETTINGS, Budget(steps=4)).tensors
        return {name.split(".")[0] for name, tensor in shipped.tensors.items() if not torch.equal(tensor, after[name])}

    assert parts_changed(outlined) == {"outliner", "screen", "masses"}
    assert parts_changed(boxed) - {"masses"} == {"screen"}
    assert parts_changed(partial) == {"outliner"}
    assert parts_changed(partial + absent) == {"outliner", "screen", "masses"}


@pytest.mark.training
def test_the_published_method_learns_to_find_and_outline_another_patients_nodule():
    taught, unseen = (chest(seed, nodules_mm=(14,)) for seed in (0, 1))
    examples = LEARNER.prepare(
        Case(taught.volume, taught.truth), {"lung_nodule": Truth(taught.truth["lung_nodule"])}, PUBLISHED
    )
    without_masses = [example for example in examples if "masses" not in example]
    weights = LEARNER.fit(without_masses, load_weights(LEARNER.shipped), PUBLISHED, Budget(steps=200))
    nodule = unseen.truth["lung_nodule"]
    assert (
        dice(outline_clicked(unseen.volume, weights, [np.array(ijk(unseen, 0)[::-1])]).full(nodule.shape), nodule) > 0.8
    )
    region = lung_region(unseen.volume, unseen.truth["right_lung"] | unseen.truth["left_lung"])
    rows, _ = dense_candidates(region, weights)
    assert len(rows) < 100  # by chance, one in thousands would lie this near
    assert np.linalg.norm(region.grid.to_lps(rows[:, 2::-1]) - unseen.nodule_centres_lps_mm[0], axis=1).min() < 5


def test_the_published_method_trains_through_the_common_loop(tmp_path, ctlabel_command):
    site = Site(tmp_path)
    for seed in range(4):
        scan = chest(seed, nodules_mm=(14,))
        top = ijk(scan, 0)[2]
        slab = (slice(max(top - 8, 0), top + 8), slice(None), slice(None))
        write(scan.volume.grid.cropped(slab).image(scan.volume.hu[slab]), tmp_path / f"p{seed}.nrrd")
        site.import_segments(
            f"p{seed}", {"lung_nodule": Mask.of(scan.truth["lung_nodule"][slab])}, author="test", source="truth"
        )
    options = ("--option", "architecture=published", "--option", "detector=published", "--option", "width=2")
    status, text = ctlabel_command("train", "lung_nodule_click", "--studies", tmp_path, "--seconds", 2, *options)
    assert status == 0, text
    stored = Versions(site).weights(LEARNER, 1)
    assert (stored.settings, bool(stored.part("dense"))) == (PUBLISHED, True)
    status, text = ctlabel_command("evaluate", "lung_nodule", "--studies", tmp_path, "-o", tmp_path / ".report")
    assert (status, "on 4 lesions in 4 scans" in text) == (0, True), text
    assert (tmp_path / ".report" / "froc.png").stat().st_size > 5000
    assert "Overall, 4 patients" in ctlabel_command("evaluate", "lung_nodule_click", "--studies", tmp_path)[1]


def test_clicks_on_real_nodules_of_patients_left_out_of_training(public_data):
    test, trained = crops("test"), crops("training", "tuning")
    assert not {crop.patient for crop in test} & {crop.patient for crop in trained}
    assert crop_dice(test, load_weights(LEARNER.shipped)).mean() >= 0.80


def test_the_reference_scans_nodule_is_found_and_outlined(public_data):
    volume = chest_scan(REFERENCE_SERIES.name)
    result = ctlabel.predict("lung_nodule", REFERENCE_SERIES)
    radiologists = Mask.of(scan_nodules(REFERENCE_SERIES.name, volume)[0] > 0)
    found = max(separate(result.upright_labels), key=radiologists.overlap)
    assert 2 * found.overlap(radiologists) / (found.count + radiologists.count) > 0.8
    assert result.findings[0]["side"] == "left"


def test_a_mass_in_the_lung_is_found_and_the_aorta_is_none():
    scan = chest(5, nodules_mm=())
    grid, lungs = scan.volume.grid, scan.truth["right_lung"] + 2 * scan.truth["left_lung"].astype(np.uint8)
    ill = DiseasedChest.healthy(grid, scan.volume.hu, lungs)
    ill.insert("wall_mass", 1, 70, np.random.default_rng(4))
    found = ctlabel.predict("lung_nodule", grid.image(ill.hu)).masks()["lung_nodule"]
    assert dice(found.full(grid.shape), ill.lesions > 0) > 0.7
    too_wide = (lungs > 0) | scan.truth["aorta"]
    assert solid_tissue(scan.volume, too_wide)
    assert solid_tissue(scan.volume, too_wide, [scan.truth["aorta"]]) == []


def test_a_scan_of_the_lung_bases_is_searched_although_it_has_no_mediastinum(monkeypatch):
    def refuse(*arguments):
        raise Refusal("It has no mediastinum in view.")

    monkeypatch.setattr(PIPELINES["mediastinum"], "predict", refuse)
    assert ctlabel.predict("lung_nodule", chest(5, nodules_mm=(22,)).volume.image()).findings


def test_a_click_in_the_heart_does_not_flood_the_mediastinum(public_data):
    volume = read_volume(public_data / "scoring-only" / "LUNG1-007" / "ct.nii.gz")
    heart = np.argwhere(array(public_data / "scoring-only" / "LUNG1-007" / "heart.nii.gz"))
    result = ctlabel.predict(
        "lung_nodule_click", volume.image(), points=[heart.mean(axis=0)[::-1].astype(int).tolist()]
    )
    assert result.masks()["lung_nodule"].count * volume.grid.voxel_ml < 40


def test_a_version_from_before_the_mass_network_is_given_the_shipped_one(site):
    shipped = Weights.load(LEARNER.shipped)
    earlier = {name: 0 * tensor for name, tensor in shipped.tensors.items() if not name.startswith("masses.")}
    Versions(site).add(LEARNER.name, Weights(earlier, shipped.settings), {"parent": 0}, promote=True)
    for name, tensor in Versions(site).weights(LEARNER, 1).tensors.items():
        assert torch.equal(tensor, earlier.get(name, shipped.tensors[name]))
    assert Versions(site).weights(LEARNER, 1).part("masses")
