"""MELD, as the liver paper defines it and as UNOS does."""

from dataclasses import dataclass
from math import floor, log

LOW, MEDIUM, HIGH = range(3)
GRADE_WORDS = ("low", "medium", "high")


@dataclass(frozen=True)
class LabValues:
    bilirubin_mg_dl: float
    creatinine_mg_dl: float
    inr: float
    cholestatic_or_alcoholic: bool
    dialysis: bool = False

    @property
    def meld(self) -> float:
        logs = 3.8 * log(self.bilirubin_mg_dl) + 11.2 * log(self.inr) + 9.6 * log(self.creatinine_mg_dl)
        return logs + (0 if self.cholestatic_or_alcoholic else 6.4)

    @property
    def grade(self) -> int:
        return grade_of(self.meld)

    @property
    def unos_meld(self) -> int:
        creatinine = 4.0 if self.dialysis else min(self.creatinine_mg_dl, 4.0)
        terms = ((3.78, self.bilirubin_mg_dl), (11.2, self.inr), (9.57, creatinine))
        return min(floor(6.43 + sum(factor * log(max(value, 1.0)) for factor, value in terms) + 0.5), 40)


def grade_of(meld: float) -> int:
    """By the score as it is printed, so that 15.00 is never low."""
    shown = round(meld, 2)
    return LOW if shown < 15 else MEDIUM if shown <= 18 else HIGH
