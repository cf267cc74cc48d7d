import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import EMPTY
from ctlabel.store import leases, openings
from ctlabel.store.bases import Base
from ctlabel.store.site import Site
from tests.support.scans import block, small_scan, write

LUNG, WIDER, NODULE = block((1, 9), (2, 12), (1, 8)), block((1, 9), (2, 12), (1, 9)), block((4, 6), (5, 8), (12, 15))


def submit(site, who, study="a", **segments):
    entries = site.submit(*site.scan_for(who, study, submitting=True), segments, client=who, author=who)
    return {entry.structure: entry.revision for entry in entries}


def serve(site, who, **masks):
    site.openings.add_bases(who, "a", site.studies.volume("a"), {n: Base(m, "model", "m") for n, m in masks.items()})


def current(site, study="a"):
    site.studies.volume(study)
    return {name: base.mask for name, base in site.saved(study).items()}


def test_a_submit_leaves_other_structures_alone(site):
    submit(site, "ann", right_lung=LUNG, lung_nodule=NODULE)
    submit(site, "ann", Scar=WIDER)
    site.openings.open("ann", "a", site.studies.volume("a"))
    submit(site, "ann", right_lung=EMPTY, lung_nodule=EMPTY, Scar=WIDER)
    assert current(Site(site.folder)) == {"right_lung": LUNG, "lung_nodule": NODULE, "Scar": WIDER}


def test_a_repeated_submit_adds_nothing(site):
    submit(site, "ann", right_lung=LUNG)
    assert submit(site, "ann", right_lung=LUNG) == {"right_lung": None}


def test_an_unknown_name_matches_its_earlier_spelling(site):
    submit(site, "ann", **{"Old Scar": LUNG})
    submit(site, "ann", old_scar=WIDER)
    assert current(site) == {"Old Scar": WIDER}


def test_an_auto_label_does_not_replace_a_correction_even_after_its_lease_expired(site, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", -1)
    serve(site, "bo", right_lung=LUNG)
    submit(site, "ann", right_lung=WIDER)
    assert submit(Site(site.folder), "bo", right_lung=LUNG)["right_lung"].kind == "accepted"
    assert current(site) == {"right_lung": WIDER}


def test_reopening_a_study_forgets_what_was_served(site):
    serve(site, "ann", lung_nodule=NODULE)
    site.openings.open("ann", "a", site.studies.volume("a"))
    assert submit(site, "ann", right_lung=LUNG, lung_nodule=EMPTY)["lung_nodule"] is None


def test_two_annotators_at_once_both_keep_their_revision(site):
    masks = {f"ann{n}": block((1, 3 + n), (2, 12), (1, 8)) for n in range(6)}
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda who: submit(Site(site.folder), who, right_lung=masks[who]), masks))
    history = site.labels.history("a")
    assert {revision.author: site.labels.mask(revision) for revision in history} == masks
    assert [revision.conflict for revision in history] == [None, *[history[0].id] * 5]


def test_restoring_adds_a_revision(site):
    first = submit(site, "ann", right_lung=LUNG)["right_lung"]
    submit(site, "ann", right_lung=WIDER)
    site.labels.restore(first.id, "lead")
    assert current(site) == {"right_lung": LUNG}
    assert [site.labels.mask(revision) for revision in site.labels.history("a")] == [LUNG, WIDER, LUNG]


def test_an_all_empty_submit_is_refused(site):
    with pytest.raises(Refusal, match="Every segment is empty"):
        submit(site, "ann", right_lung=EMPTY)


def test_labels_stay_with_their_image(site):
    submit(site, "ann", right_lung=LUNG)
    write(small_scan(9), site.folder / "a.nii.gz")
    assert current(site) == {}
    with pytest.raises(Refusal, match="replaced after you opened it"):
        submit(site, "ann", right_lung=WIDER)
    write(small_scan(0), site.folder / "a.nii.gz")
    assert current(site) == {"right_lung": LUNG}


@pytest.mark.parametrize(("new_path", "new_id"), [("done/a.nii.gz", "a"), ("renamed.nii.gz", "renamed")])
def test_labels_follow_a_moved_file(site, new_path, new_id):
    submit(site, "ann", right_lung=LUNG)
    (site.folder / "done").mkdir()
    (site.folder / "a.nii.gz").rename(site.folder / new_path)
    site.studies.refresh()
    assert current(site, new_id) == {"right_lung": LUNG}


def test_labels_find_their_scan_after_another_took_its_name(site):
    submit(site, "ann", right_lung=LUNG)
    (site.folder / "a.nii.gz").rename(site.folder / "old.nii.gz")
    write(small_scan(9), site.folder / "a.nii.gz")
    assert (current(site, "a"), current(site, "old")) == ({}, {"right_lung": LUNG})


def test_a_copy_of_the_whole_folder_keeps_its_labels(site, tmp_path):
    submit(site, "ann", right_lung=LUNG)
    copy = Site(shutil.copytree(site.folder, tmp_path / "elsewhere", copy_function=shutil.copy))
    copy.studies.refresh()
    assert copy.labels.labelled_count() == 1
    assert current(copy) == {"right_lung": LUNG}


def test_a_damaged_mask_file_is_named_and_not_served(site):
    path = site.state / "masks" / submit(site, "ann", right_lung=LUNG)["right_lung"].mask
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(Refusal, match=path.name):
        current(site)


def test_a_lost_index_is_not_replaced_by_an_empty_one(site):
    submit(site, "ann", right_lung=LUNG)
    site.index.path.unlink()
    with pytest.raises(Refusal, match="holds labels; restore it from a backup"):
        Site(site.folder)


def test_a_later_format_is_refused(site):
    sqlite3.connect(site.index.path).execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(Refusal, match="format 99"):
        Site(site.folder)


def test_old_bases_are_forgotten_with_their_files(site, monkeypatch):
    serve(site, "ann", right_lung=LUNG)
    site.openings.forget_old()
    assert len(list(site.state.glob("served/*/*"))) == 1
    later = leases.time.time() + openings.BASE_SECONDS + 1
    monkeypatch.setattr(leases.time, "time", lambda: later)
    site.openings.forget_old()
    assert not list(site.state.glob("served/*/*"))
