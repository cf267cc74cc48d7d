"""Going through a scan piece by piece, so that memory does not grow with it."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from ctlabel.imaging.grid import Box, Grid
from ctlabel.imaging.resampling import resample
from ctlabel.parallel import in_parts, side_by_side

SIDE_MULTIPLE = 16  # of a tile, as the networks halve it up to four times
SLICES_AT_ONCE = 32
TILES_AT_ONCE = 2  # each can take most of a GB


def in_tiles(
    hu: np.ndarray,
    run: Callable[[np.ndarray], np.ndarray],
    channels: int,
    tile: Sequence[int],
    margin: int,
    within: np.ndarray | None = None,
) -> np.ndarray:
    """Apply `run`, from [z, y, x] to [channel, z, y, x], to each tile with a margin. The result is 0 outside `within`.

    Unlike a sliding window, it works on no voxel twice but in the margins, and skips the tiles outside `within`.
    """
    result = np.zeros((channels, *hu.shape), np.float32)
    runs = (in_parts(size, step) for size, step in zip(hu.shape, tile, strict=True))

    def fill(core: Box) -> None:
        around = tuple(slice(max(part.start - margin, 0), part.stop + margin) for part in core)
        padded = np.pad(hu[around].astype(np.float32), [(0, -n % SIDE_MULTIPLE) for n in hu[around].shape], "edge")
        inner = tuple(slice(c.start - a.start, c.stop - a.start) for c, a in zip(core, around, strict=True))
        result[:, *core] = run(padded)[:, *inner]

    wanted = [core for core in product(*runs) if within is None or within[core].any()]
    side_by_side(fill, wanted, at_most=TILES_AT_ONCE)
    return result if within is None else np.multiply(result, within, out=result)


def back_to_scan(values: np.ndarray, grid: Grid, scan: Grid, margin_mm: float = 0) -> Iterator[tuple[Box, np.ndarray]]:
    """Yield each slab of the scan that `grid` reaches, with `values` interpolated on it."""
    around = scan.box_around(grid.corners_lps(), margin_mm=margin_mm)
    for start in range(around[0].start, around[0].stop, SLICES_AT_ONCE):
        slab = (slice(start, min(start + SLICES_AT_ONCE, around[0].stop)), *around[1:])
        yield slab, resample(values, grid, scan.cropped(slab))
