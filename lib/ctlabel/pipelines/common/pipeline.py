"""What a method offers the engine and the trainer. Masks and label maps are on the scan's upright grid."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.volume import Volume
from ctlabel.metrics.froc import RATES
from ctlabel.metrics.overlap import dice
from ctlabel.pipelines.common.options import Option, parse_options
from ctlabel.pipelines.common.training import Budget
from ctlabel.pipelines.common.weights import Weights

Example = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    """A scan with the structures that the pipeline needs. Clicks are [z, y, x]; `previous` is what they change."""

    volume: Volume
    structures: Mapping[str, np.ndarray] = field(default_factory=dict)
    clicks: Sequence[np.ndarray] = ()
    background_clicks: Sequence[np.ndarray] = ()
    previous: np.ndarray | None = None


@dataclass(frozen=True)
class Outcome:
    """In `labels`, value n is the pipeline's nth label."""

    labels: np.ndarray
    findings: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Truth:
    """A person's label. Outside a mask that is not `complete`, nothing is known.

    A mask that is not `outlined` holds balls drawn from centres and diameters.
    """

    mask: np.ndarray
    complete: bool = True
    outlined: bool = True

    def agreement(self, result: np.ndarray) -> float:
        """Dice; or, where only a part was labelled, the share of it that `result` holds."""
        return dice(result if self.complete else result & self.mask, self.mask)


@dataclass(frozen=True)
class Appraisal:
    """How unsure the model is of a scan, from 0 to 1 whatever its size, and numbers that tell unlike scans apart."""

    uncertainty: float
    description: list[float]


def required(weights: Weights | None) -> Weights:
    if weights is None:
        raise Refusal("This model has no classical method, and was given no weights.")
    return weights


class Pipeline(ABC):
    name: ClassVar[str]
    description: ClassVar[str]
    labels: ClassVar[tuple[str, ...]]
    kind: ClassVar[Literal["segmentation", "deepgrow", "detection"]] = "segmentation"
    needs: ClassVar[tuple[str, ...]] = ()
    uses: ClassVar[tuple[str, ...]] = ()  # structures supplied only if they are at hand
    suppliers: ClassVar[Mapping[str, str]] = {}  # by structure, a model to ask before its default one
    needs_in_view: ClassVar[str] = ""  # what to call missing, if a supplier refuses the scan
    tubular: ClassVar[bool] = False  # also scored by its centrelines
    froc_rates: ClassVar[tuple[float, ...]] = RATES
    options: ClassVar[tuple[Option, ...]] = ()
    learner: ClassVar["Learner"]

    @abstractmethod
    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        """`weights` is None where `is_classical` says that none are used."""

    @abstractmethod
    def validation(self, source: str) -> str:
        """What a `classical` or `shipped` result has and has not been shown to do."""

    @property
    def learns(self) -> tuple[str, ...]:
        return self.learner.learns or self.labels

    def are_defaults(self, options: Mapping[str, Any]) -> bool:
        return parse_options(self.options, options, self.name) == parse_options(self.options, {}, self.name)

    def check(self, volume: Volume) -> None:  # noqa: B027
        """Refuse a scan that cannot work, before any time goes into what it needs."""

    def is_classical(self, options: Mapping[str, Any]) -> bool:
        return False

    def every_finding(self, case: Case, weights: Weights) -> list[dict[str, Any]] | None:
        """A detector's findings down to a very low confidence, for a FROC curve; None for other models."""
        return None


class Learner(ABC):
    """The trainable part of one or more pipelines. It is named after the pipeline by which it is scored."""

    name: ClassVar[str]
    shipped: ClassVar[Path | None]
    options: ClassVar[tuple[Option, ...]] = ()
    learns: ClassVar[tuple[str, ...]] = ()  # the labels that train it, if not all of its pipeline's
    also_reads: ClassVar[tuple[str, ...]] = ()  # structures that qualify a label without being one
    learns_from_crops: ClassVar[bool] = False  # what it needs is given empty where that is out of view
    default_seconds: ClassVar[int] = 180
    accepted_margin: ClassVar[float] = 0.01  # how far the score on accepted labels may fall in a promoted version

    @abstractmethod
    def prepare(self, case: Case, truth: Mapping[str, Truth], settings: Mapping[str, Any]) -> list[Example]:
        """Turn a labelled study into arrays. They are kept on disk and reach `fit` memory-mapped."""

    @abstractmethod
    def fit(
        self, examples: Sequence[Example], start: Weights | None, settings: Mapping[str, Any], budget: Budget
    ) -> Weights:
        """Continue from `start`, as far as `settings` leave its networks the same."""

    def score(self, case: Case, truth: Mapping[str, Truth], weights: Weights) -> float:
        """From 0 to 1; 1 if the weights reproduce the label. Needed of every learner that is judged scan by scan."""
        raise NotImplementedError

    @abstractmethod
    def appraise(self, case: Case, weights: Weights) -> Appraisal: ...
