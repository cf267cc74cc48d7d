"""Labels CT scans with a model whose network needs ctlabel's own steps around it."""

from pathlib import Path

from ctlabel.engine.bundles import run_bundle


def run(bundle_root: str, images: list[str], output_dir: str) -> None:
    """Write `<name>/<name>_seg.nii.gz` for each scan, on that scan's own grid."""
    for path in images:
        name = Path(path).name.removesuffix(".gz").removesuffix(".nii")
        run_bundle(Path(bundle_root), Path(path)).save(Path(output_dir, name, f"{name}_seg.nii.gz"))
