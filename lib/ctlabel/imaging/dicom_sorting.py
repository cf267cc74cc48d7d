"""Sorting DICOM files into volumes: by series, without copies and captures, and with each phase on its own."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.dicom_headers import DAMAGE, PHASE_TAGS, SAME_PLACE_MM, Series, Slice, read_slices
from ctlabel.imaging.dicom_pixels import read_frames

MIN_CAPTURED_SLICES = 10  # some converters store a whole CT as Secondary Captures
MAX_SHARED_MM, MAX_SHARED_SHARE = 15, 0.25  # of two passes along the body; phases share more
Groups = dict[str, list[Slice]]


def find_series(files: Iterable[Path], *, min_slices: int = 2) -> tuple[list[Series], list[Path]]:
    """Return the volumes among `files`, and the DICOM files too damaged to say which series they belong to."""
    by_series: dict[str, dict[tuple[str, int], Slice]] = defaultdict(dict)
    damaged = []
    for path in sorted(files):
        try:
            slices = read_slices(path)
        except DAMAGE:
            damaged.append(path)
            continue
        for one in slices:
            by_series[one.series_uid].setdefault((one.instance_uid, one.frame), one)  # a second copy adds nothing
    found = []
    for uid, unique in by_series.items():
        if slices := _without_captures(list(unique.values())):
            found += _volumes(uid, sorted(_without_odd_views(slices), key=lambda one: one.height_mm), damaged)
    return sorted((one for one in found if len(one.slices) >= min_slices), key=lambda one: one.key), damaged


def with_passes(found: Iterable[Series]) -> dict[str, Series]:
    """Return by key every series that can be asked for, which includes each pass of a joined one."""
    return {one.key: one for series in found for one in (series, *series.passes)}


def _volumes(uid: str, slices: list[Slice], damaged: Sequence[Path]) -> list[Series]:
    def series(key: str, own: list[Slice], passes: Sequence[Series] = ()) -> Series:
        folders = {one.path.parent for one in own}
        return Series(key, tuple(own), tuple(path for path in damaged if path.parent in folders), tuple(passes))

    groups = _grouped(slices, [f"acq{one.phase[0]}" for one in slices])
    if not _overlaps_mm(groups):  # they follow each other along the body
        groups = {"": slices}
    parts = [
        series("-".join(filter(None, (uid, acquisition, name))), own)
        for acquisition, group in groups.items()
        for name, own in _phases(group).items()
    ]
    if len(parts) == 1 or not _are_passes({part.key: list(part.slices) for part in parts}):
        return [series(uid, list(parts[0].slices))] if len(parts) == 1 else parts
    joined: list[Slice] = []
    for part in sorted(parts, key=lambda part: part.slices[0].height_mm):
        half_step = (part.slices[-1].height_mm - part.slices[0].height_mm) / len(part.slices) / 2
        joined += [one for one in part.slices if not joined or one.height_mm > joined[-1].height_mm + half_step]
    return [series(uid, joined, parts)]


def _phases(slices: list[Slice]) -> Groups:
    """Split slices that repeat a position, by the first thing in their headers that tells the repeats apart."""
    if not _repeats(slices):
        return {"": slices}
    for unique in (
        (slices, _without_copies(slices)) if _repeats(slices) > len(slices) / 4 else [_without_copies(slices)]
    ):
        if not _repeats(unique):
            return {"": unique}
        for names in _namings(unique, by_order=unique is not slices):
            groups = _grouped(unique, names)
            if all(len(group) > 1 and not _repeats(group) for group in groups.values()):
                return groups
    return {"": unique}  # it is refused when it is read


def _namings(slices: list[Slice], *, by_order: bool) -> Iterator[list[str]]:
    for number, (word, _, _) in enumerate(PHASE_TAGS):
        yield [word + re.sub(r"\.0+$|[^\w.]+", "", one.phase[number])[:40] for one in slices]
    if by_order:
        files = sorted({(one.instance_number, one.instance_uid) for one in slices})
        if len(files) < len(slices):
            yield [f"file{files.index((one.instance_number, one.instance_uid)) + 1}" for one in slices]
        # Phases that follow each other in the numbering. A new one begins where a position comes again.
        order, names, seen, count = (
            sorted(slices, key=lambda one: (one.instance_number, one.frame)),
            {},
            set[float](),
            1,
        )
        for one in order:
            if (height := round(one.height_mm, 2)) in seen:
                seen, count = set(), count + 1
            seen.add(height)
            names[one] = f"pass{count}"
        sizes = Counter(names.values())
        is_numbered = len({(one.instance_number, one.frame) for one in slices}) == len(slices)
        if is_numbered and (len(set(sizes.values())) == 1 or _are_passes(_grouped(slices, [names[s] for s in slices]))):
            yield [names[one] for one in slices]


def _grouped(slices: Sequence[Slice], names: Sequence[str]) -> Groups:
    groups = defaultdict(list)
    for one, name in zip(slices, names, strict=True):
        groups[name].append(one)
    return dict(groups)


def _repeats(slices: Sequence[Slice]) -> int:
    return int(np.count_nonzero(np.diff([one.height_mm for one in slices]) < SAME_PLACE_MM))


def _overlaps_mm(groups: Groups) -> list[tuple[float, float]]:
    """For each two neighbouring groups that overlap, return by how much, and the length of the shorter one."""
    ranges = sorted((group[0].height_mm, group[-1].height_mm) for group in groups.values())
    shared = [(a[1] - b[0], min(a[1] - a[0], b[1] - b[0])) for a, b in pairwise(ranges)]
    return [pair for pair in shared if pair[0] > SAME_PLACE_MM]


def _are_passes(groups: Groups) -> bool:
    return all(shared <= min(MAX_SHARED_MM, MAX_SHARED_SHARE * length) for shared, length in _overlaps_mm(groups))


def _without_copies(slices: list[Slice]) -> list[Slice]:
    """Drop each slice that has the position and the pixels of an earlier one."""
    frames_of = lru_cache(maxsize=2)(lambda path: read_frames(path, path.name))
    kept = []
    for _, group in groupby(slices, key=lambda one: round(one.height_mm, 2)):
        same_place = list(group)
        if len(same_place) > 1:
            with suppress(Refusal):  # a damaged file is named when the series is read
                by_pixels = {frames_of(one.path)[one.frame].tobytes(): one for one in reversed(same_place)}
                same_place = [one for one in same_place if one in by_pixels.values()]
        kept += same_place
    return kept


def _without_captures(slices: list[Slice]) -> list[Slice]:
    scanned = [one for one in slices if not one.is_capture]
    return scanned or (slices if len({one.position_lps_mm for one in slices}) >= MIN_CAPTURED_SLICES else [])


def _without_odd_views(slices: list[Slice]) -> list[Slice]:
    """Reformatted series often begin with one reference picture in another plane."""
    usual = np.median([one.orientation for one in slices], axis=0)
    aligned = [one for one in slices if np.abs(usual - one.orientation).max() < 0.5]
    return aligned if len(aligned) >= max(len(slices) - 2, 2) else slices
