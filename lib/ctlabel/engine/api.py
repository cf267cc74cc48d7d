"""`ctlabel.predict`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import SimpleITK as sitk

from ctlabel.engine.engine import Engine
from ctlabel.engine.given_prompts import Points, point_strokes, segment_in, upright_boxes
from ctlabel.engine.process_settings import set_for_models
from ctlabel.engine.prompting import UNNAMED, run_prompt, structure_named
from ctlabel.engine.registry import PROMPTER, SAVED, pipeline_named
from ctlabel.engine.result import Result
from ctlabel.errors import NotFound, Refusal
from ctlabel.imaging.mask import EMPTY
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import volume_from_image
from ctlabel.pipelines.common.prompts import Prompts
from ctlabel.store.site import Site


@set_for_models()
def predict(
    model: str,
    image: str | Path | sitk.Image,
    points: Points | None = None,
    *,
    background_points: Points | None = None,
    boxes: Points | None = None,
    previous: sitk.Image | None = None,
    series: str | None = None,
    studies: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
) -> Result:
    """Run `model` on an image file, a DICOM folder or a SimpleITK image. Raises `Refusal` with the cause.

    Points are voxel indices in SimpleITK's (i, j, k) order. `series` picks one of several in a DICOM folder.
    `studies` selects that site's retrained models and its labels. For the model `prompt`, a box is two corners that
    lie inside it, (i0, j0, k0, i1, j1, k1), and `previous` is the segment before the first of the prompts.
    """
    if model == SAVED and studies is None:
        raise Refusal("The model saved needs --studies, the folder whose labels it reads.")
    site = None if studies is None else Site(studies)
    needs_labels = model == SAVED or (model != PROMPTER.name and bool(pipeline_named(model, site).needs))
    volume = volume_from_image(image) if isinstance(image, sitk.Image) else read_volume(Path(image), series=series)
    engine, study = Engine(site), None
    if site and needs_labels:
        site.refresh_if_reachable()
        study = site.studies.matching(volume)
    if site and model == SAVED:
        if study is None:
            raise NotFound(f"{volume.name} is not one of the studies in {studies}.")
        return engine.saved(study, volume, site.saved(study))
    foreground, background, boxes = (() if given is None else given for given in (points, background_points, boxes))
    before = None if previous is None else segment_in(previous, volume, "The previous segment")
    if model == PROMPTER.name:
        options = dict(options or {})
        structure = structure_named(engine, options.pop("structure", UNNAMED))
        inside, outside = point_strokes(foreground, volume), point_strokes(background, volume)
        prompts = Prompts(inside, outside, upright_boxes(boxes, volume), previous=before or EMPTY)
        return run_prompt(engine, volume, structure, prompts, options)
    if len(boxes) or (previous is not None and pipeline_named(model, site).kind != "deepgrow"):
        raise Refusal(f"{model} takes no {'boxes' if len(boxes) else 'previous segment'}; {PROMPTER.name} does.")
    return engine.run(
        model, volume, study=study, options=options, points=foreground, background_points=background, previous=before
    )
