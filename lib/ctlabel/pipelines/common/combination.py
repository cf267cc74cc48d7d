"""Several models that run as one."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from ctlabel.errors import Refusal
from ctlabel.networks.weights import Weights
from ctlabel.pipelines.common.pipeline import Case, NoLearner, Pipeline


class Combination(Pipeline):
    """The engine runs each of its `parts`. Where two draw one structure, the first one's is kept."""

    def __init__(self, name: str, parts: Sequence[Pipeline], description: str = "") -> None:
        self.name, self.parts = name, tuple(dict.fromkeys(one for part in parts for one in part.parts or [part]))
        if other := next((part for part in self.parts if part.kind != "segmentation"), None):
            raise Refusal(f"{other.name} does not outline a whole scan, so it cannot run with other models.")
        names = ", ".join(part.name for part in self.parts)
        self.description = description or names
        self.labels = tuple(dict.fromkeys(label for part in self.parts for label in part.labels))
        self.needs = tuple(dict.fromkeys(name for part in self.parts for name in part.needs))
        # An option goes to every part that has it, so they must agree on what it can be.
        options = [option for part in self.parts for option in part.options]
        self.options = tuple(
            {
                o.name: o
                for o in options
                if all(o.choices == other.choices for other in options if other.name == o.name)
            }.values()
        )
        self.learner = NoLearner(name, f"Train or score one of its models: {names}.")

    def predict(self, case: Case, weights: Weights | None, options: Mapping[str, Any]) -> NoReturn:
        raise TypeError("A combination is run part by part.")

    def validation(self, source: str) -> str:
        return " ".join(f"{part.name}: {part.validation(source)}" for part in self.parts)
