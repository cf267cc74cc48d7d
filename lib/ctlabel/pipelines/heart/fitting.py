"""Building the active shape model from labelled hearts, and storing it as weights."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import torch

from ctlabel.imaging.volume import Volume
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Example
from ctlabel.pipelines.heart.landmarks import landmarks_of, normals_of
from ctlabel.pipelines.heart.profiles import STEPS_MM, ProfileModel, Pyramid
from ctlabel.pipelines.heart.search import ActiveShapeModel
from ctlabel.pipelines.heart.shapes import ShapeModel

PRIOR_HEARTS = 2  # what the starting model counts for beside a site's own
VARIANTS = 6


def heart_example(volume: Volume, mask: np.ndarray) -> Example:
    points, pyramid = landmarks_of(mask, volume.grid), Pyramid.of(volume)
    profiles = [pyramid.profiles(level, points, normals_of(points)) for level in range(len(STEPS_MM))]
    return {"landmarks": points, "profiles": np.stack(profiles)}


def fit_model(examples: Sequence[Example], start: ActiveShapeModel | None, seed: int = 0) -> ActiveShapeModel:
    rng, share = np.random.default_rng(seed), len(examples) / (len(examples) + PRIOR_HEARTS * (start is not None))
    shapes = [_stretched(example["landmarks"], rng) for example in examples for _ in range(VARIANTS)]
    shares = [share / len(shapes)] * len(shapes)
    profiles = ProfileModel.of(np.stack([example["profiles"] for example in examples]))
    if start:
        # Two shapes on each mode stand for the starting model exactly.
        count = len(start.shapes.modes)
        shapes += [start.shapes.shape(sign * np.sqrt(count) * row) for row in np.eye(count) for sign in (-1, 1)]
        shares += [(1 - share) / (2 * count)] * (2 * count)
        profiles = start.profiles.blended(profiles, share)
    return ActiveShapeModel(ShapeModel.of(np.stack(shapes), np.array(shares)), profiles)


def _stretched(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few hearts span few shapes; slight stretching and bending adds the modes that any population has."""
    centred = points - points.mean(axis=0)
    bending = np.einsum("ni,nj,ijk->nk", centred, centred, rng.normal(0, 3e-4, (3, 3, 3)))
    return centred @ (np.eye(3) + rng.normal(0, 0.04, (3, 3))) + bending


def as_weights(model: ActiveShapeModel) -> Weights:
    parts = {"shapes": asdict(model.shapes), "profiles": asdict(model.profiles)}
    arrays = {f"{name}.{field}": array for name, part in parts.items() for field, array in part.items()}
    return Weights(
        {name: torch.from_numpy(np.ascontiguousarray(array, np.float32)) for name, array in arrays.items()}, {}
    )


def from_weights(weights: Weights) -> ActiveShapeModel:
    def fields(part: str) -> dict[str, np.ndarray]:
        return {
            n.partition(".")[2]: t.numpy().astype(float) for n, t in weights.tensors.items() if n.startswith(f"{part}.")
        }

    return ActiveShapeModel(ShapeModel(**fields("shapes")), ProfileModel(**fields("profiles")))
