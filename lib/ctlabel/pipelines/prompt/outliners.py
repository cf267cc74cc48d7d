"""What proposes outlines in one slice: SAM 2.1, or without its weights, a fill of similar values."""

import hashlib
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from cachetools import LRUCache
from safetensors.torch import load_file
from scipy import ndimage

from ctlabel.imaging.morphology import connected_to
from ctlabel.networks.runtime import device, has_bfloat16
from ctlabel.pipelines.prompt import sam_weights
from ctlabel.pipelines.prompt.appearance import grey_for, grey_of
from ctlabel.pipelines.prompt.shapes import Edges, ellipse_in

PIXELS = 256  # a quarter of SAM's usual side; it is shown only a window around the prompt
BOX_DOUBT = (-2, 0, 2)  # pixels by which a box may have been meant larger
IMAGES_KEPT = 48
_loading = threading.Lock()


@dataclass(frozen=True)
class Proposal:
    """`quality` is from 0 to 1."""

    inside: np.ndarray
    quality: float


class Outliner(ABC):
    """`hu` is a square window of a slice, as [row, column]. Points are rows of [row, column]."""

    name: str

    @abstractmethod
    def in_box(self, hu: np.ndarray, edges: Edges) -> np.ndarray:
        """Return what fills the box."""

    @abstractmethod
    def at_points(self, hu: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> list[Proposal]:
        """Return things of several sizes that the points may mean."""


class Sam(Outliner):
    def __init__(self, path: Path, pixels: int = PIXELS) -> None:
        from transformers import Sam2Config, Sam2Model  # it takes seconds to import

        sam_weights.check(path)
        self.name = f"sam-{pixels}"
        config = Sam2Config.from_dict(
            {
                "prompt_encoder_config": {"image_size": pixels},
                "vision_config": {"backbone_feature_sizes": [[pixels // stride] * 2 for stride in (4, 8, 16)]},
            }
        )
        model, stored = Sam2Model(config), load_file(path)  # the file also has the parts for video
        model.load_state_dict({name: stored[name] for name in model.state_dict()})
        self._model, self._pixels, self._lock = torch.nn.Module.to(model, device()).eval(), pixels, threading.Lock()
        self._embeddings: LRUCache[bytes, list[torch.Tensor]] = LRUCache(IMAGES_KEPT)

    def in_box(self, hu: np.ndarray, edges: Edges) -> np.ndarray:
        least = -np.ptp(edges, axis=0).min() / 4
        margins = [max(margin, least) + 0.5 for margin in BOX_DOUBT]
        corners = torch.stack([self._scaled(edges + np.array([[-margin], [margin]]), hu) for margin in margins])
        (top, left), (bottom, right) = edges.astype(int)
        grey = grey_for(hu, hu[top : bottom + 1, left : right + 1])
        return self._decode(grey, input_boxes=corners.reshape(1, -1, 4))[0].mean(axis=0) > 0

    def at_points(self, hu: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> list[Proposal]:
        points = self._scaled(np.concatenate([inside, outside]), hu)[None, None]
        labels = torch.tensor([[[1] * len(inside) + [0] * len(outside)]], device=device())
        logits, qualities = self._decode(grey_of(hu), input_points=points, input_labels=labels)
        # An outline counts for more, the less it moves with the threshold.
        qualities = qualities * (logits > 1).sum(axis=(1, 2)) / np.maximum((logits > -1).sum(axis=(1, 2)), 1)
        return [Proposal(one > 0, float(quality)) for one, quality in zip(logits, qualities, strict=True)]

    def _scaled(self, points: np.ndarray, hu: np.ndarray) -> torch.Tensor:
        return torch.tensor(((points + 0.5) * self._pixels / hu.shape - 0.5)[:, [1, 0]], device=device()).float()

    def _decode(self, grey: np.ndarray, **prompt: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return the logits of SAM's answers, three a prompt, as [answer, row, column], and its opinion of each."""
        key = hashlib.sha256(repr(grey.shape).encode() + grey.tobytes()).digest()
        with self._lock, torch.inference_mode():
            if key not in self._embeddings:
                with torch.autocast(device().type, torch.bfloat16, enabled=has_bfloat16()):
                    self._embeddings[key] = [x.float() for x in self._model.get_image_embeddings(self._image(grey))]
            answer = self._model(image_embeddings=self._embeddings[key], multimask_output=True, **prompt)
            logits = torch.nn.functional.interpolate(answer.pred_masks[0], grey.shape, mode="bilinear").flatten(0, 1)
            return logits.cpu().numpy(), answer.iou_scores.flatten().cpu().numpy()

    def _image(self, grey: np.ndarray) -> torch.Tensor:
        method = cv2.INTER_AREA if min(grey.shape) > self._pixels else cv2.INTER_CUBIC
        resized = cv2.resize(ndimage.gaussian_filter(grey, 0.5), (self._pixels,) * 2, interpolation=method)
        return torch.from_numpy((resized - 0.45) / 0.226).float().expand(1, 3, -1, -1).to(device())


class Fill(Outliner):
    name = "fill"

    def in_box(self, hu: np.ndarray, edges: Edges) -> np.ndarray:
        return ellipse_in(edges, hu.shape)

    def at_points(self, hu: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> list[Proposal]:
        """A fill is the better, the less it grows with a wider tolerance."""
        smooth, seeds = ndimage.gaussian_filter(hu, 1.2), np.zeros(hu.shape, bool)
        seeds[*inside.T] = True
        difference = np.abs(smooth - np.median(smooth[seeds]))
        fills = [
            connected_to(ndimage.binary_opening(difference < tolerance, iterations=2) | seeds, seeds)
            for tolerance in (15, 30, 60, 150, 350, 450)
        ]
        return [Proposal(fill, fill.sum() / wider.sum()) for fill, wider in pairwise(fills)]


def sam() -> Sam | None:
    """Return SAM, which is loaded on the first call; None if its weights have not been fetched."""
    path = sam_weights.weights_path()
    with _loading:
        return _loaded(path) if path.exists() else None


@cache
def _loaded(path: Path) -> Sam:
    return Sam(path)
