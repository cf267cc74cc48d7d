"""ctlabel serve, ohif, samples and fetch."""

from pathlib import Path
from typing import Annotated

import typer

from ctlabel.cli.common import Studies, parse_pairs, say
from ctlabel.errors import Refusal

Port = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]
Conf = Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A setting, such as retrain_after=0.")]


def serve(
    studies: Studies,
    port: Port = 8000,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    conf: Conf = None,
) -> None:
    """Start the server that 3D Slicer connects to."""
    settings = _settings(conf)
    from ctlabel.server.launch import serve as start

    start(studies, host, port, settings)


def ohif(studies: Studies, port: Port = 8000, conf: Conf = None) -> None:
    """Label a folder of scans in the browser. It copies them into a private Orthanc, which must be installed."""
    from ctlabel.server.viewer.local_pacs import load_folder
    from ctlabel.server.viewer.orthanc import Orthanc
    from ctlabel.store.checking import OHIF_FOLDER
    from ctlabel.store.site import Site

    site, settings = Site(studies), _settings(conf)
    if site.pacs:
        raise Refusal(f"{studies} is a PACS already; `ctlabel serve` offers OHIF for it.")
    with Orthanc(site.state / OHIF_FOLDER) as orthanc:
        for line in load_folder(orthanc, site):
            say(line)
        from ctlabel.server.launch import serve as start

        say(f"\nOpen http://127.0.0.1:{port}/ohif/ once the server has started.")
        say(f"Other commands reach the labels made here with --studies {orthanc.folder}\n")
        start(str(orthanc.folder), "127.0.0.1", port, settings)


def samples(
    folder: Annotated[Path, typer.Argument(help="The folder to write the scans into.")],
    labels: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also write labels of their bronchi, to practise training on.")
    ] = None,
) -> None:
    """Write synthetic scans to try the models on."""
    from ctlabel.synthetic.samples import write_practice_labels, write_samples

    say(f"{len(write_samples(folder))} synthetic studies are in {folder}.")
    if labels:
        say(f"{len(write_practice_labels(labels))} labels of their bronchi are in {labels}.")


def fetch() -> None:
    """Download SAM 2.1 tiny (156 MB), which the model `prompt` uses. It is needed once."""
    from ctlabel.pipelines.prompt.sam_weights import fetch as download

    say(f"SAM's weights are in {download()}.")


def _settings(conf: list[str] | None) -> list[tuple[str, str]]:
    return list(parse_pairs(conf, "--conf takes NAME=VALUE").items())
