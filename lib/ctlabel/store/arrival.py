"""Telling that a DICOM series is still being copied into its folder. Its files do not say how many there will be."""

import time
from collections.abc import Callable

import numpy as np

from ctlabel.errors import Incomplete
from ctlabel.imaging.dicom_headers import Series

MIN_QUIET_SECONDS, MAX_QUIET_SECONDS = 2.0, 60.0
QUIET_GAPS = 5  # a copy has ended when no slice has come for this many times the usual gap between two


def arrived(find: Callable[[], Series], name: str) -> Series:
    """Find a series once its copy has ended. One that was copied a moment ago is watched for a moment more."""
    series = find()
    remaining = _seconds_until_quiet(series)
    if remaining <= 0:
        return series
    if remaining <= MIN_QUIET_SECONDS:
        time.sleep(remaining)
        if find() == series:
            return series
    raise Incomplete(f"{name} is still being copied: {len(series.slices)} slices have arrived so far. Try again soon.")


def _seconds_until_quiet(series: Series) -> float:
    try:
        # A copy often keeps each file's time of modification, but never its ctime.
        times = np.sort([path.stat().st_ctime for path in {one.path for one in series.slices} | set(series.damaged)])
    except FileNotFoundError:
        return MIN_QUIET_SECONDS
    usual_gap = float(np.median(np.diff(times))) if len(times) > 2 else 0
    quiet, age = np.clip(QUIET_GAPS * usual_gap, MIN_QUIET_SECONDS, MAX_QUIET_SECONDS), time.time() - times[-1]
    return float(quiet - age) if age >= 0 else MIN_QUIET_SECONDS  # a file server's clock may be ahead
