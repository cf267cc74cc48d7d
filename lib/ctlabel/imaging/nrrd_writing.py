"""Writing a label map or a scan as NRRD, slice by slice and with no full-size copy, as viewers wait for it."""

from collections.abc import Mapping
from typing import BinaryIO

import numpy as np
from isal import igzip
from nrrd import format_matrix, format_number_list, format_vector

from ctlabel.imaging.grid import Grid


def write_nrrd(file: BinaryIO, labels: np.ndarray, grid: Grid, fields: Mapping[str, str]) -> None:
    """Write whole-number voxels, [k, j, i] on `grid`. The values of `fields` are on one line each."""
    header = {
        "type": labels.dtype.name,
        "dimension": "3",
        "space": "left-posterior-superior",
        "sizes": format_number_list(np.array(grid.size_ijk)),
        "space directions": format_matrix(grid.steps_mm.T),
        "kinds": "domain domain domain",
        "endian": "little",
        "encoding": "gzip",
        "space origin": format_vector(np.array(grid.origin_lps_mm)),
    }
    lines = ["NRRD0004", *(f"{key}: {value}" for key, value in header.items())]
    lines += [f"{key}:=" + value.replace("\\", "\\\\") for key, value in fields.items()]
    file.write("\n".join([*lines, "", ""]).encode())
    with igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed:
        for plane in labels:
            packed.write(np.ascontiguousarray(plane, labels.dtype.newbyteorder("<")).data)
