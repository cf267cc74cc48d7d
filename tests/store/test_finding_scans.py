"""Labels belong to a scan's voxels, whatever happens to its files."""

import json
import os
import shutil
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctlabel.engine.registry import PIPELINES
from ctlabel.errors import Incomplete
from ctlabel.imaging.dicom_ct import dicom_slices, write_slices
from ctlabel.imaging.mask import EMPTY, Mask
from ctlabel.imaging.volume import volume_from_image
from ctlabel.learning.planning import labelled_studies
from ctlabel.learning.splits import split_studies, stored_roles
from ctlabel.store import arrival
from ctlabel.store.site import Site
from ctlabel.store.study_ids import file_names
from tests.support.scans import ORIENTATIONS, SHAPE, array, block, reoriented, small_scan, write
from tests.support.viewers import Viewer, current, with_fixed_models


def mask_of(seed):
    return block((1, 3 + seed), (2, 12), (1, 8))


def labelled(folder, names, extension=".nii"):
    """The files have one size and one time, as after unpacking an archive."""
    for seed, name in enumerate(names):
        os.utime(write(small_scan(seed), folder / f"{name}{extension}"), (1e9, 1e9))
    site = Site(folder)
    for seed, name in enumerate(names):
        site.import_segments(name, {"heart": mask_of(seed)}, author="ann", source="test")
    return site


def exported(ctlabel_command, site, folder):
    status, text = ctlabel_command("export", folder, "--studies", site.folder)
    assert status == 0, text
    return {path.name[:-7]: Mask.of(array(path) > 0) for path in folder.glob("labels/final/*")}


@pytest.mark.parametrize(
    ("moves", "seeds"),
    [
        ([("r2", "r3"), ("r1", "r2")], {"r2": 0, "r3": 1}),
        ([("r1", "spare"), ("r2", "r1"), ("spare", "r2")], {"r1": 1, "r2": 0}),
        ([("r1", "done/first")], {"first": 0, "r2": 1}),
    ],
)
def test_renamed_studies_keep_their_labels_without_being_opened(tmp_path, ctlabel_command, moves, seeds):
    site = labelled(tmp_path / "studies", ["r1", "r2"])
    for old, new in moves:
        os.renames(site.folder / f"{old}.nii", site.folder / f"{new}.nii")
    expected = {study: mask_of(seed) for study, seed in seeds.items()}
    assert exported(ctlabel_command, site, tmp_path / "out") == expected
    assert {study: current(site, study)["heart"] for study in seeds} == expected
    assert [len(site.labels.history(study)) for study in seeds] == [1, 1]


@pytest.mark.parametrize("copy_is_opened_first", [False, True])
def test_a_converted_copy_has_the_labels_of_a_deleted_original(tmp_path, ctlabel_command, copy_is_opened_first):
    site = labelled(tmp_path / "studies", ["original"])
    write(reoriented(small_scan().image(), "RAS"), site.folder / "copy.mha")
    site.studies.refresh()
    if copy_is_opened_first:
        assert current(site, "copy") == {"heart": mask_of(0)}
        assert list(labelled_studies(site, PIPELINES["heart"])) == ["original"]
    (site.folder / "original.nii").unlink()
    assert list(exported(ctlabel_command, site, tmp_path / "out")) == ["copy"]


def test_a_search_reads_no_scan_of_another_shape(tmp_path):
    site = labelled(tmp_path, ["gone"])
    write(small_scan(5).image()[:, :, :9], tmp_path / "shorter.nrrd")
    (tmp_path / "gone.nii").unlink()
    site.studies.refresh()
    assert site.studies.get("shorter").fingerprint is None


def test_labels_whose_scan_is_gone_are_named_until_they_are_withdrawn(tmp_path, ctlabel_command):
    site = labelled(tmp_path / "studies", ["gone", "replaced", "kept"])
    (site.folder / "gone.nii").unlink()
    write(small_scan(9), site.folder / "replaced.nii")
    for command, status in ((["export", tmp_path / "out"], 0), (["history"], 0), (["check"], 1)):
        result = ctlabel_command(*command, "--studies", site.folder)
        assert result[0] == status
        assert all(f"labels of {study} (heart) are stranded" in result[1] for study in ("gone", "replaced"))
    for study in ("gone", "replaced"):
        assert ctlabel_command("withdraw", study, "heart", "--studies", site.folder)[0] == 0
    assert ctlabel_command("check", "--studies", site.folder)[0] == 0


@pytest.mark.parametrize(("layout", "pattern"), [("monailabel", "labels/final/*"), ("nnunet", "labelsTr/*")])
def test_ids_that_share_a_file_name_are_all_exported(tmp_path, ctlabel_command, layout, pattern):
    site = labelled(tmp_path / "studies", ["ct 10:30", "ct 10_30", "CT 10_30"])
    assert ctlabel_command("export", tmp_path / "out", "--format", layout, "--studies", site.folder)[0] == 0
    files = {path.name.lower(): Mask.of(array(path) > 0) for path in (tmp_path / "out").glob(pattern)}
    assert set(files.values()) == {mask_of(seed) for seed in range(3)}


@given(st.sets(st.text("aA:_/. ", max_size=3), max_size=8))
def test_no_two_ids_share_a_file_name(ids):
    assert len({name.casefold() for name in file_names(ids).values()}) == len(ids)


def test_a_trained_scan_stays_trained_when_names_are_swapped(tmp_path):
    site = labelled(tmp_path, "abcd")
    roles = split_studies(site, "heart", dict.fromkeys("abcd", True), store=True)
    trained, held = (next(study for study in roles if roles[study] == role) for role in ("training", "held_out"))
    for old, new in ((trained, "spare"), (held, trained), ("spare", held)):
        (tmp_path / f"{old}.nii").rename(tmp_path / f"{new}.nii")
    site.studies.refresh()
    assert stored_roles(site, "heart", {study: study for study in "abcd"}) == {
        **roles, held: "training", trained: "held_out"
    }  # fmt: skip


def test_a_series_that_is_being_copied_is_not_handed_out(site, tmp_path):
    slices, stop = write_slices(dicom_slices(small_scan(5), "P"), tmp_path / "disc"), threading.Event()
    (site.folder / "series").mkdir()

    def copy(paths):
        for path in paths:
            shutil.copy2(path, site.folder / "series")
            stop.wait(0.7)

    for name in "ab":
        (site.folder / f"{name}.nii.gz").unlink()
    client = with_fixed_models(site.folder)
    copy(slices[:3])
    copier = threading.Thread(target=copy, args=(slices[3:],))
    copier.start()
    site.studies.refresh()
    reply = client.post("/activelearning/random")
    stop.set()
    copier.join()
    assert (reply.status_code, "is still being copied" in reply.text) == (503, True)
    (study,) = site.studies.all()
    while True:
        try:
            assert site.studies.volume(study.id).fingerprint == small_scan(5).fingerprint
            break
        except Incomplete:
            time.sleep(0.5)


@settings(max_examples=15)
@given(st.sampled_from(ORIENTATIONS), st.integers(0, 3), st.integers(9, 11), st.integers(1, 2))
def test_a_label_of_part_of_a_series_moves_to_the_whole(tmp_path_factory, code, start, stop, step):
    folder, whole = tmp_path_factory.mktemp("studies"), volume_from_image(reoriented(small_scan().image(), code))
    slices, part = dicom_slices(whole, "P"), slice(start, stop, step)
    study, site = slices[0].SeriesInstanceUID, Site(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrival, "MIN_QUIET_SECONDS", 0)
        patch.setattr(arrival, "QUIET_GAPS", 0)
        write_slices(slices[part], folder, "first-{}.dcm")
        bright = Mask.of(site.studies.volume(study).hu > 300)
        site.import_segments(
            study, {"heart": bright, "lung_nodule": EMPTY}, author="a", source="b", empty_is_absent=True
        )
        write_slices(slices, folder, "all-{}.dcm")
        site.studies.refresh()
        expected = np.zeros(whole.stored_grid.shape, bool)
        expected[part] = whole.stored_grid.from_upright(whole.hu > 300)[part]
        assert current(site, study) == {"heart": Mask.of(whole.stored_grid.to_upright(expected)), "lung_nodule": EMPTY}
    assert {revision.kind for revision in site.labels.current(study).values()} == {"partial"}
    assert (site.labels.stranded(), labelled_studies(site, PIPELINES["lung_nodule"])) == ([], {})


def test_such_a_study_is_handed_out_again_and_its_label_can_be_finished(site, tmp_path):
    write(small_scan().image()[:, :, 2:8], site.folder / "a.nii.gz")
    (site.folder / "b.nii.gz").unlink()
    site.import_segments("a", {"heart": block((1, 6), (2, 12), (1, 8))}, author="ann", source="test")
    write(small_scan(), site.folder / "a.nii.gz")
    bo = Viewer(with_fixed_models(site.folder), tmp_path, "bo").open(strategy="random").run("saved")
    assert json.loads(site.labels.current("a")["heart"].slices) == [2, 3, 4, 5, 6, 7]
    assert bo.paint("heart", block((8, 10), (2, 12), (1, 8))).submit()["recorded"] == {"heart": "edited"}
    assert np.array_equal(current(site)["heart"].full(SHAPE), block((3, 10), (2, 12), (1, 8)).full(SHAPE))
