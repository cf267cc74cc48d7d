"""Running the model that follows prompts."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from ctlabel import __version__
from ctlabel.engine.engine import Engine
from ctlabel.engine.given_prompts import MAX_POINTS
from ctlabel.engine.registry import PIPELINES, PROMPTER, click_model_for
from ctlabel.engine.result import Result
from ctlabel.errors import Refusal, TooLarge
from ctlabel.imaging.label_files import checked_name
from ctlabel.imaging.mask import Mask, paint
from ctlabel.imaging.volume import Volume
from ctlabel.pipelines.common.options import parse_options
from ctlabel.pipelines.common.prompts import Prompts

UNNAMED = "segment"


def structure_named(engine: Engine, name: Any) -> str:
    """Return the name under which the site keeps a structure, or would keep it."""
    checked = checked_name(name, "The request")
    return engine.site.labels.known_as(checked) if engine.site else checked


def run_prompt(engine: Engine, volume: Volume, structure: str, prompts: Prompts, options: Mapping[str, Any]) -> Result:
    """Draw or correct one structure. A point on a lesion that has a click model of its own goes to that model."""
    chosen = parse_options(PROMPTER.options, options, PROMPTER.name)
    if (strokes := max(len(prompts.inside), len(prompts.outside))) > MAX_POINTS:
        raise TooLarge(f"There are {strokes} separate scribbles; the limit is {MAX_POINTS}.")
    for stroke in prompts.inside:
        if any(stroke == other for other in prompts.outside):
            raise Refusal("A foreground and a background point lie on the same voxel; remove one of them.")
    model = click_model_for(structure)
    specialist = partial(_clicked, engine, model.name, volume) if model else None
    is_vessel = any(pipeline.tubular and structure in pipeline.labels for pipeline in PIPELINES.values())
    drawing = PROMPTER.draw(volume, prompts, chosen, specialist, is_vessel=is_vessel)
    masks = {structure: drawing.mask}
    return Result(
        PROMPTER.name,
        f"classical-{__version__}" if drawing.is_classical else PROMPTER.version,
        "classical" if drawing.is_classical else "shipped",
        (structure,),
        engine.findings(structure, drawing.mask, volume, None),
        drawing.notes,
        PROMPTER.validation(is_classical=drawing.is_classical),
        volume,
        paint(masks, [structure], volume.hu.shape),
        masks,
    )


def _clicked(engine: Engine, model: str, volume: Volume, point: Mask) -> Mask:
    place = volume.stored_grid.to_index(volume.grid.to_lps(point.indices()[:, ::-1]))
    return next(iter(engine.run(model, volume, points=place.tolist()).masks().values()))
