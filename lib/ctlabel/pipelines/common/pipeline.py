"""What a method offers the engine and the trainer. Masks and label maps are on the scan's upright grid."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NoReturn, Self

import numpy as np

from ctlabel.errors import Refusal
from ctlabel.imaging.mask import Mask, paint
from ctlabel.imaging.measuring import measure_lesion
from ctlabel.imaging.volume import Volume
from ctlabel.metrics.froc import RATES
from ctlabel.networks.stored_examples import Example
from ctlabel.networks.training import Budget
from ctlabel.networks.truth import Truth
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.options import Option, parse_options

LESION_PATIENT_MARGIN = 0.4  # one lesion more or less moves a patient's score a long way


@dataclass(frozen=True)
class Case:
    """A scan with the structures that the pipeline needs. Clicks are [z, y, x]; `previous` is what they change.

    In training, `parent` is the version that the labels correct, for a learner that `reads_its_parent`.
    """

    volume: Volume
    structures: Mapping[str, np.ndarray] = field(default_factory=dict)
    clicks: Sequence[np.ndarray] = ()
    background_clicks: Sequence[np.ndarray] = ()
    previous: Mask | None = None
    parent: Weights | None = None


@dataclass(frozen=True)
class Outcome:
    """In `labels`, value n is the pipeline's nth label. `overlapping` has the whole masks, if it hides any."""

    labels: np.ndarray
    findings: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)
    overlapping: Mapping[str, Mask] | None = None

    @classmethod
    def of(cls, masks: Mapping[str, Mask], volume: Volume, findings: list[dict[str, Any]], notes: list[str]) -> Self:
        """Make an outcome of masks that are in the order of the pipeline's labels, and may overlap."""
        labels = paint(masks, list(masks), volume.hu.shape)
        is_flat = np.count_nonzero(labels) == sum(mask.count for mask in masks.values())
        return cls(labels, findings, notes, None if is_flat else masks)


@dataclass(frozen=True)
class Appraisal:
    """How unsure the model is of a scan, from 0 to 1 whatever its size, and numbers that tell unlike scans apart."""

    uncertainty: float
    description: list[float]


def required(weights: Weights | None) -> Weights:
    if weights is None:
        raise Refusal("This model has no classical method, and was given no weights.")
    return weights


def describe_lesion(structure: str, lesion: Mask, case: Case) -> dict[str, Any]:
    return {"label": structure, **measure_lesion(lesion, case.volume)}


class Pipeline(ABC):
    name: str
    description: str
    labels: tuple[str, ...]
    kind: ClassVar[Literal["segmentation", "deepgrow", "detection"]] = "segmentation"
    needs: tuple[str, ...] = ()
    may_lack: ClassVar[tuple[str, ...]] = ()  # those of `needs` that are given empty if their model refuses the scan
    uses: ClassVar[tuple[str, ...]] = ()  # structures supplied only if they are at hand
    suppliers: ClassVar[Mapping[str, str]] = {}  # by structure, a model to ask before its default one
    needs_in_view: ClassVar[str] = ""  # what to call missing, if a supplier refuses the scan
    tubular: ClassVar[bool] = False  # also scored by its centrelines
    froc_rates: ClassVar[tuple[float, ...]] = RATES
    options: tuple[Option, ...] = ()
    learner: "Learner"
    fixed_version: str = ""  # of a model that has no weights here
    is_slow: ClassVar[bool] = False  # whether a run takes minutes, so that others must not queue behind it
    parts: tuple["Pipeline", ...] = ()  # the models that it runs, if it is only a name for several

    @abstractmethod
    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> Outcome:
        """`weights` is None where `is_classical` says that none are used."""

    @abstractmethod
    def validation(self, source: str) -> str:
        """What a `classical` or `shipped` result has and has not been shown to do."""

    @property
    def learns(self) -> tuple[str, ...]:
        return self.learner.learns or self.labels

    @property
    def is_trainable(self) -> bool:
        return not isinstance(self.learner, NoLearner)

    def describe(self, structure: str, lesion: Mask, case: Case) -> dict[str, Any]:
        """Return what this model reports of one lesion, whoever drew it. `case.structures` may be empty."""
        return describe_lesion(structure, lesion, case)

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

    name: str
    shipped: ClassVar[Path | None]
    options: ClassVar[tuple[Option, ...]] = ()
    learns: tuple[str, ...] = ()  # the labels that train it, if not all of its pipeline's
    also_reads: ClassVar[tuple[str, ...]] = ()  # structures that qualify a label without being one
    later_parts: ClassVar[
        tuple[str, ...]
    ] = ()  # networks that a site's version may lack, and takes from the shipped one
    learns_from_crops: ClassVar[bool] = False  # what it needs is given empty where that is out of view
    learns_from_slices: ClassVar[bool] = False  # whether it can use a label that covers some slices only
    reads_its_parent: ClassVar[bool] = False  # whether `prepare` needs `Case.parent`
    holds_patient_data: ClassVar[bool] = False  # whether single patients' measurements can be read from its weights
    serves_only_if_promoted: ClassVar[bool] = False  # whether a version that failed its test may never be served
    metric: ClassVar[str] = "Dice"  # what a verdict calls `score`
    default_seconds: ClassVar[int] = 180
    accepted_margin: ClassVar[float] = 0.01  # how far the score on accepted labels may fall in a promoted version
    patient_margin: float = 0.1  # and how far any one patient's may

    def planned(
        self, settings: Mapping[str, Any], parent: Weights, sample: Iterable[tuple[Case, Mapping[str, Truth]]]
    ) -> dict[str, Any]:
        """Return the settings for `prepare` and `fit`, with whatever it works out from some of the training labels."""
        return dict(settings)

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


class NoLearner(Learner):
    """Stands in for the learner of a model that cannot be trained. `advice` says what to do instead."""

    shipped = None

    def __init__(self, name: str, advice: str) -> None:
        self.name, self._advice = name, advice

    def refuse(self, *arguments: Any) -> NoReturn:
        raise Refusal(f"{self.name} cannot be trained. {self._advice}")

    prepare = fit = appraise = refuse  # type: ignore[assignment]
