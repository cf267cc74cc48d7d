"""The losses that the segmentation networks are trained with."""

import torch
from torch.nn import functional

_SMOOTHING_VOXELS = 30


def dice_loss(
    probability: torch.Tensor, target: torch.Tensor, *, pooled: bool = False, smoothing: float = 1e-5
) -> torch.Tensor:
    """Return 1 minus soft Dice for each channel of [n, channel, ...], averaged or `pooled` over the batch."""
    from monai.losses import DiceLoss

    loss = DiceLoss(squared_pred=True, batch=pooled, smooth_nr=smoothing, smooth_dr=smoothing, reduction="none")
    return loss(probability, target).reshape(-1, target.shape[1]).mean(dim=0)


def segmentation_loss(logits: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Return Dice and cross-entropy over [n, structure, voxel], leaving out where `target` is NaN.

    A structure's own voxels count once more, or a small one falls to nothing and stays there.
    """
    known, target = ~target.isnan(), target.nan_to_num()
    errors = functional.binary_cross_entropy_with_logits(logits, target, reduction="none") * known
    size, missed = target.sum(dim=(0, 2)), (errors * target).sum(dim=(0, 2))
    overlap = dice_loss(logits.sigmoid() * known, target, pooled=True, smoothing=_SMOOTHING_VOXELS)
    by_structure = overlap + 0.06 * missed / (size + _SMOOTHING_VOXELS)
    return (by_structure * (size > 0)).mean() + 4 * errors.sum() / known.sum().clamp(min=1)
