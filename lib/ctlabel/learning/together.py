"""Fitting under `torchrun`. The first process leads the run; the others only share its fitting."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from safetensors.torch import save

from ctlabel.errors import Refusal
from ctlabel.networks import distributed
from ctlabel.networks.training import Budget
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Example, Learner


def fit_together(
    learner: Learner, examples: Sequence[Example], start: Weights, settings: Mapping[str, Any], budget: Budget
) -> Weights:
    """Examples go to the others as paths, so all need the state folder."""
    distributed.from_first(
        (learner, examples, Weights(start.tensors, start.settings), settings, replace(budget, report=_ignore))
    )
    return _checked(learner.fit(examples, start, settings, budget))


def follow() -> Weights | None:
    """For every process but the first. None if the run ended before there was anything to fit."""
    job: Any = distributed.from_first(None)
    return _checked(job[0].fit(*job[1:])) if job else None


def _checked(weights: Weights) -> Weights:
    if len(set(distributed.from_all(hashlib.sha256(save(weights.tensors)).hexdigest()))) > 1:
        raise Refusal("The training processes ended with different weights; run them on machines of one kind.")
    return weights


def _ignore(done: float) -> None:
    """Only the first process reports progress."""
