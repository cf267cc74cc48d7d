"""Slicer's SmartEdit and Scribbles panels, through the plugin's own client and the real server."""

import numpy as np
import pytest
import SimpleITK as sitk

from ctlabel.imaging.mask import Mask
from ctlabel.learning.planning import is_substantial
from ctlabel.store.own_structures import add_structure
from ctlabel.store.site import Site
from tests.pipelines.test_prompt import BESIDE, FAR, GRID, MASS, SCAN, TUBE, ball, block, point, slab
from tests.support.annotator import dice_of
from tests.support.scans import array, write
from tests.support.servers import Server, Slicer, on_grid_of


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prompting")
    write(SCAN, folder / "studies" / "ct.nrrd")
    with Server(folder / "studies", folder / "log", models="prompt", retrain_after=0) as running:
        yield running


def smart_edit(slicer, name, foreground=(), background=(), **params):
    image, _ = slicer.run("prompt", "ct", label=name, foreground=foreground, background=background, **params)
    return Mask.of(array(image) == 1)


def scribble(slicer, name, segments, **params):
    """The panel exports every segment into one label map, in which the scribbles cover the others."""
    labels = np.zeros(GRID.shape, np.uint8)
    for value, mask in enumerate(segments.values(), 1):
        labels[mask.box][mask.voxels] = value
    path = slicer.folder / "scribbles.nii.gz"
    sitk.WriteImage(on_grid_of(labels, SCAN.image()), path)
    params |= {"label_info": [{"name": one, "id": n} for n, one in enumerate(segments, 1)], "selected_label_name": name}
    file, _ = slicer.client.infer("prompt_scribbles", "ct", {"roi": [], **params}, str(path))
    return Mask.of(array(sitk.ReadImage(file)) == 1)


def test_points_correct_a_saved_custom_segment(server, tmp_path):
    site, slicer = Site(server.studies), Slicer(server.url, tmp_path, "ann")
    site.import_segments("ct", {"Abscess": FAR | BESIDE}, author="bea", source="test")
    added = smart_edit(slicer, "abscess", [[40, 40, 30]])
    assert (added & (FAR | BESIDE), dice_of(added - FAR - BESIDE, MASS) > 0.88) == (FAR | BESIDE, True)
    corrected = smart_edit(slicer, "abscess", [[40, 40, 30]], [[72, 40, 30]])
    assert corrected == added - BESIDE
    assert smart_edit(slicer, "abscess", [[40, 40, 30]]) == added  # deleting a point takes it back
    smart_edit(slicer, "abscess", [[40, 40, 30]], [[72, 40, 30]])
    reply = slicer.submit("ct", corrected.full(GRID.shape), SCAN.image(), ["abscess"])
    assert (reply["recorded"], "conflicts" in reply) == ({"Abscess": "edited"}, False)
    assert site.saved("ct")["Abscess"].mask == corrected


def test_the_one_box_can_be_moved_on_from_slice_to_slice(server, tmp_path):
    slicer = Slicer(server.url, tmp_path, "cy")
    smart_edit(slicer, "duct", roi=[90, 74, 93, 77, 10, 10])
    assert dice_of(smart_edit(slicer, "duct", roi=[88, 104, 77, 93, 80, 80]), TUBE) > 0.85


def test_scribbles_correct_a_segment_and_keep_its_brush_strokes(server, tmp_path):
    slicer, stroke = Slicer(server.url, tmp_path, "di"), block((5, 7), (10, 14), (10, 30))
    segments = {
        "background": Mask.of(np.zeros((1, 1, 1))),
        "cyst": FAR | BESIDE | stroke,
        "other": TUBE,
        "background_scribbles": block((30, 31), (39, 42), (68, 77)),
        "foreground_scribbles": block((30, 31), (39, 42), (30, 50)) | block((70, 71), (40, 43), (36, 48)),
    }
    drawn = scribble(slicer, "cyst", segments)
    assert (drawn - ball(30, 40, 40, 24), dice_of(drawn - FAR - stroke, MASS) > 0.88) == (FAR | stroke, True)
    # The server now knows the strokes, so a click keeps them too.
    assert smart_edit(slicer, "cyst", [], [[42, 42, 70]]) == drawn - FAR
    limited = scribble(slicer, "cyst", {"foreground_scribbles": point(30, 40, 40)}, roi=[0, 119, 0, 109, 28, 32])
    assert (limited - slab(28, 33)).count == 0 < limited.count


def test_a_bad_request_names_its_cause(server, tmp_path):
    slicer = Slicer(server.url, tmp_path, "ed")
    for model, params, cause in (
        ("prompt", {"roi": [1, 2]}, "six voxel"),
        ("prompt_scribbles", {}, "needs a label map"),
    ):
        with pytest.raises(slicer.error) as refusal:
            slicer.run(model, "ct", **params)
        assert cause in refusal.value.msg


def test_a_structure_that_is_drawn_with_prompts_alone_counts_as_a_correction(server, tmp_path):
    site, slicer = Site(server.studies), Slicer(server.url, tmp_path, "flo")
    add_structure(site, "gland", lesion=True)
    drawn = smart_edit(slicer, "gland", roi=[22, 58, 22, 58, 30, 30])
    slicer.submit("ct", drawn.full(GRID.shape), SCAN.image(), ["gland"])
    label = site.labels.current("ct")["gland"]
    assert (label.kind, label.changed, label.is_correction) == ("edited", drawn.count, True)
    assert is_substantial(site, label)
