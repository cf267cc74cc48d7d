"""The evaluation of a grade, as tables and files."""

from dataclasses import astuple, dataclass
from pathlib import Path

from ctlabel.metrics.grades import GradeScores
from ctlabel.store.spreadsheet import write_csv

HEADER = ("Method", "Accuracy", "Precision", "Recall", "Specificity", "F1", "AUC")


@dataclass(frozen=True)
class GradeEvaluation:
    """`methods` starts with the model's own."""

    words: tuple[str, ...]
    methods: dict[str, GradeScores]
    notes: list[str]

    def rows(self) -> list[tuple[object, ...]]:
        return [(name, *(round(value, 3) for value in astuple(scores)[:-1])) for name, scores in self.methods.items()]

    def confusion(self) -> tuple[list[str], list[list[object]]]:
        counts = next(iter(self.methods.values())).confusion
        return ["True grade", *(f"Called {word}" for word in self.words)], [
            [w, *row] for w, row in zip(self.words, counts, strict=True)
        ]

    def write(self, folder: Path) -> None:
        write_csv(folder / "methods.csv", HEADER, self.rows())
        write_csv(folder / "confusion.csv", *self.confusion())
