"""ctlabel predict."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from ctlabel.cli.common import Model, Options, load_models, parse_pairs, say, showing_progress
from ctlabel.errors import Refusal


def predict(
    model: Model,
    scan: Annotated[Path, typer.Argument(metavar="INPUT", help="An image file, or a DICOM folder or zip archive.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The label map; a .json is written beside it.")],
    point: Annotated[list[str] | None, typer.Option(metavar="I,J,K", help="A click inside, as voxel indices.")] = None,
    background: Annotated[
        list[str] | None, typer.Option(metavar="I,J,K", help="A click outside the structure.")
    ] = None,
    box: Annotated[
        list[str] | None, typer.Option(metavar="I,J,K,I,J,K", help="For prompt: a box, as two opposite corners.")
    ] = None,
    previous: Annotated[Path | None, typer.Option(metavar="MASK", help="For prompt: the segment to correct.")] = None,
    series: Annotated[
        str | None, typer.Option(help="Which series of a DICOM folder: its UID, number or description.")
    ] = None,
    studies: Annotated[str | None, typer.Option("--studies", "-s", help="Use this site's retrained models.")] = None,
    preview: Annotated[
        Path | None, typer.Option(metavar="PNG", help="Also write an overlay with every finding.")
    ] = None,
    option: Options = None,
    layout: Annotated[
        str | None, typer.Option("--format", help="For a .dcm file: seg or rtstruct.", show_default="by its name")
    ] = None,
) -> None:
    """Run a model on one scan. The model `saved` gives its label as last submitted."""
    load_models()
    from ctlabel.engine.api import predict as run
    from ctlabel.engine.result import is_markups, is_seg
    from ctlabel.imaging.image_files import read_image
    from ctlabel.imaging.writing import output_extension

    if not is_seg(output) and not is_markups(output):
        output_extension(output)
    if layout and (layout not in ("seg", "rtstruct") or not is_seg(output)):
        raise Refusal(
            "--format is seg or rtstruct, for an output that ends in .dcm; other formats go by their extension."
        )
    if preview and preview.suffix.lower() != ".png":
        raise Refusal(f"--preview writes a PNG, but was given {preview.name}.")
    a_point = "A point is three whole voxel indices such as 310,365,89"
    points, background_points = _indices(point, 3, a_point), _indices(background, 3, a_point)
    boxes = _indices(box, 6, "A box is the voxel indices of two corners, such as 300,355,89,330,380,89")
    with showing_progress():
        result = run(
            model,
            scan,
            points,
            background_points=background_points,
            boxes=boxes,
            previous=read_image(previous) if previous else None,
            series=series,
            studies=studies,
            options=parse_pairs(option),
        )
    if preview:
        result.preview(preview)
    result.save(output, rtstruct=layout == "rtstruct" if layout else None)
    for line in (
        *map(_in_words, result.findings),
        *result.notes,
        f"{result.model} {result.version}: {result.validation}",
    ):
        say(line)


def _indices(texts: list[str] | None, count: int, form: str) -> list[list[int]]:
    for text in texts or ():
        if not re.fullmatch(",".join([r" *-?[0-9]{1,9} *"] * count), text):
            raise Refusal(f"{form}, not {text!r}.")
    return [list(map(int, text.split(","))) for text in texts or ()]


def _in_words(finding: dict[str, Any]) -> str:
    """The measurements that every model gives, then whatever else this one reports."""
    rest = dict(finding)
    label, place, volume_ml, mean_hu, _ = map(
        rest.pop, ("label", "centre_ijk", "volume_ml", "mean_hu", "centre_lps_mm")
    )
    parts = [f"{volume_ml:.{0 if volume_ml > 100 else 2}f} mL", f"mean {mean_hu:.0f} HU"]
    if "long_axis_mm" in rest:
        label += f" at {','.join(map(str, place))}"
        parts.insert(0, f"{rest.pop('long_axis_mm')} x {rest.pop('short_axis_mm')} mm")
    for key, value in rest.items():
        if isinstance(value, dict):
            parts += [f"{name} {share:.0%}" for name, share in value.items()]
        elif value and key.endswith("_mm"):
            parts.append(f"{key.removesuffix('_mm').replace('_', ' ')} {value} mm")
        elif value:
            parts.append(
                value if isinstance(value, str) else key if value is True else f"{key.replace('_', ' ')} {value}"
            )
    return f"{label}: {', '.join(parts)}"
