"""Labels CT scans with a network that ctlabel trained. It needs only MONAI, nibabel, NumPy and PyTorch."""

import json
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from nibabel import orientations

from .unet import FoldedUNet, unfold  # type: ignore[import-not-found,unused-ignore]

COARSE_MM, CONTEXT_MM, LOCATED = 2.5, 30, 0.3
Axes = list[np.ndarray]  # the place of each voxel along z, y and x, in mm


def run(bundle_root: str, images: list[str], output_dir: str) -> None:
    """Write `<name>/<name>_seg.nii.gz` for each scan, on that scan's own grid."""
    plan = json.loads(Path(bundle_root, "configs", "plan.json").read_bytes())
    tensors = torch.load(Path(bundle_root, "models", "model.pt"), weights_only=True)
    for path in images:
        image: Any = nibabel.load(path)
        own, upright = orientations.io_orientation(image.affine), orientations.axcodes2ornt("LPS")
        turned = image.as_reoriented(orientations.ornt_transform(own, upright))
        hu = np.asarray(turned.dataobj, np.float32).reshape(turned.shape[:3]).T.clip(-1024, 3071)
        labels = segment(hu, np.linalg.norm(turned.affine[:3, :3], axis=0)[::-1], plan, tensors)
        name = Path(path).name.removesuffix(".gz").removesuffix(".nii")
        Path(output_dir, name).mkdir(parents=True, exist_ok=True)
        restored = orientations.apply_orientation(labels.T, orientations.ornt_transform(upright, own))
        nibabel.save(nibabel.Nifti1Image(restored, image.affine), Path(output_dir, name, f"{name}_seg.nii.gz"))


def segment(
    hu: np.ndarray, spacing_mm: np.ndarray, plan: dict[str, Any], tensors: dict[str, torch.Tensor]
) -> np.ndarray:
    """Return a label map in which value n is the plan's nth structure. Where two overlap, the smaller shows."""
    scan = [np.arange(n) * mm for n, mm in zip(hu.shape, spacing_mm, strict=True)]
    probabilities, axes = _predicted(hu, scan, plan, tensors)
    strongest, masks = probabilities.max(axis=0), list[tuple[tuple[slice, ...], np.ndarray]]()
    labels = np.zeros(hu.shape, np.uint8 if len(probabilities) < 256 else np.uint16)
    for number, probability in enumerate(probabilities):
        if not plan["overlaps"]:
            probability[(probability > 0.5) & (probability < strongest)] = 0.49
        _drop_small_pieces(
            probability, plan["min_piece_ml"][number] * 1000 / _step(axes[0]) ** 3, plan["min_piece_share"][number]
        )
        near = _around(probability > 0.5, 2)
        source = [axis[part] for axis, part in zip(axes, near, strict=True)]
        box = tuple(
            slice(*np.searchsorted(a, (s[0] - _step(s) / 2, s[-1] + _step(s) / 2)))
            for a, s in zip(scan, source, strict=True)
        )
        inside = (
            _resampled(
                probability[near], source, [a[part] for a, part in zip(scan, box, strict=True)], plan["smoothing"]
            )
            > 0.5
        )
        masks.append((box, inside & (hu[box] <= plan["max_hu"].get(plan["structures"][number], np.inf))))
    order = sorted(range(len(masks)), key=lambda n: -masks[n][1].sum() if plan["overlaps"] else -n)
    for number in order:
        labels[masks[number][0]][masks[number][1]] = number + 1
    return labels


def _predicted(
    hu: np.ndarray, scan: Axes, plan: dict[str, Any], tensors: dict[str, torch.Tensor]
) -> tuple[np.ndarray, Axes]:
    """Run the network on the body at 2.5 mm. For a thin structure, a second one then looks closer."""
    axes = _covering(scan, COARSE_MM)
    coarse = _resampled(hu, scan, axes)
    body = _around(coarse > -400, (0, 4, 4))
    axes, is_fine = [axis[part] for axis, part in zip(axes, body, strict=True)], plan["spacing_mm"] < COARSE_MM
    probabilities = _run(coarse[body], "locator" if is_fine else "unet", plan, tensors)
    for part in set(plan["kept"].values()):
        rows = [plan["kept"].get(name) == part for name in plan["structures"]]
        probabilities[rows] = _run(coarse[body], part, plan, tensors)[rows]
    found = probabilities.max(axis=0) > LOCATED
    if not (is_fine and found.any()):
        return probabilities, axes
    fine = _covering(
        [a[part] for a, part in zip(axes, _around(found, int(CONTEXT_MM / COARSE_MM)), strict=True)], plan["spacing_mm"]
    )
    near = torch.nn.functional.max_pool3d(torch.from_numpy(found)[None].float(), 5, 1, 2)[0].numpy()
    return _run(_resampled(hu, scan, fine), "unet", plan, tensors) * (_resampled(near, axes, fine) > 0), fine


def _run(hu: np.ndarray, part: str, plan: dict[str, Any], tensors: dict[str, torch.Tensor]) -> np.ndarray:
    network, device = (
        FoldedUNet(len(plan["structures"]), plan["windows_hu"]),
        "cuda" if torch.cuda.is_available() else "cpu",
    )
    network.load_state_dict({name.partition(".")[2]: t for name, t in tensors.items() if name.startswith(f"{part}.")})
    padded = torch.from_numpy(np.pad(hu, [(0, -n % 16) for n in hu.shape], "edge"))
    with torch.inference_mode():
        logits = unfold(network.to(device).eval()(padded[None, None].to(device)))
    return logits[0, :, : hu.shape[0], : hu.shape[1], : hu.shape[2]].sigmoid().cpu().numpy().copy()


def _step(axis: np.ndarray) -> float:
    return float(axis[1] - axis[0]) if len(axis) > 1 else 1.0


def _covering(axes: Axes, spacing_mm: float) -> Axes:
    counts = [max(round(len(axis) * _step(axis) / spacing_mm), 1) for axis in axes]
    return [axis.mean() + (np.arange(n) - (n - 1) / 2) * spacing_mm for axis, n in zip(axes, counts, strict=True)]


def _around(mask: np.ndarray, margin: int | tuple[int, ...]) -> tuple[slice, ...]:
    voxels = np.argwhere(mask) if mask.any() else np.zeros((1, 3), int)
    return tuple(map(slice, np.maximum(voxels.min(axis=0) - margin, 0), voxels.max(axis=0) + 1 + margin))


def _resampled(values: np.ndarray, source: Axes, target: Axes, smoothing: float = 0) -> np.ndarray:
    """Interpolate linearly, and average the voxels that a larger one merges. `smoothing` is in voxels."""
    for old, new in zip(source, target, strict=True):
        cells, width = np.arange(len(old)), max(_step(new) / _step(old), 1)
        centres = ((new - old[0]) / _step(old)).clip(0, len(old) - 1)
        weights = ((width + 1) / 2 - np.abs(centres[:, None] - cells)).clip(0, 1)
        if smoothing:
            blur = np.exp(-0.5 * ((cells[:, None] - cells) / smoothing) ** 2)
            weights = weights @ (blur / blur.sum(axis=1, keepdims=True))
        values = np.tensordot(values, (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), (0, 1))
    return values


def _drop_small_pieces(probability: np.ndarray, min_voxels: float, min_share: float) -> None:
    near = probability[_around(probability > 0.5, 0)]
    mask = np.pad(near > 0.5, 1)
    names, before = np.arange(mask.size).reshape(mask.shape), None
    while not np.array_equal(names, before):  # type: ignore[arg-type]
        before = names
        for axis, shift in ((axis, shift) for axis in range(3) for shift in (-1, 1)):
            names = np.where(mask & np.roll(mask, shift, axis), np.minimum(names, np.roll(names, shift, axis)), names)
        names = names.ravel()[names]
    sizes = np.bincount(names[mask], minlength=mask.size)
    near[(mask & (sizes[names] < max(min_voxels, min_share * sizes.max())))[1:-1, 1:-1, 1:-1]] = 0
