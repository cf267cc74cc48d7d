"""An evaluation's figures, as tables and files."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ctlabel.files import replacing
from ctlabel.metrics import froc
from ctlabel.metrics.confidence import Estimate, mean_over_patients
from ctlabel.store.spreadsheet import write_csv

METRICS = ("dice", "hd95_mm", "sensitivity", "specificity", "centreline_dice")


@dataclass(frozen=True)
class CaseScore:
    study: str
    patient: str
    structure: str
    dice: float
    hd95_mm: float
    sensitivity: float
    specificity: float
    centreline_dice: float


@dataclass
class Evaluation:
    model: str
    version: str
    rates: Sequence[float] = froc.RATES
    cases: list[CaseScore] = field(default_factory=list)
    scans: list[froc.ScanMarks] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)  # for each scan that the model outlined

    def overall(self) -> dict[str, dict[str, Estimate]]:
        """By structure and metric."""
        by_structure = {case.structure: [c for c in self.cases if c.structure == case.structure] for case in self.cases}
        return {
            structure: {
                m: mean_over_patients([getattr(c, m) for c in cases], [c.patient for c in cases]) for m in METRICS
            }
            for structure, cases in by_structure.items()
        }

    def froc_rows(self) -> list[tuple[float, float, float, float]]:
        """False positives a scan, sensitivity and its interval. Empty if there is no lesion to find."""
        if not any(len(scan.lesions) for scan in self.scans):
            return []
        return list(
            zip(
                self.rates,
                froc.sensitivities(self.scans, self.rates),
                *froc.sensitivity_intervals(self.scans, self.rates),
                strict=True,
            )
        )

    def write(self, folder: Path) -> None:
        write_csv(folder / "cases.csv", [column.name for column in fields(CaseScore)], map(astuple, self.cases))
        rows = [
            (s, metric, *astuple(estimate))
            for s, by in self.overall().items()
            for metric, estimate in by.items()
            if estimate.patients
        ]
        write_csv(folder / "overall.csv", ("structure", "metric", "mean", "low", "high", "patients"), rows)
        if rates := self.froc_rows():
            write_csv(folder / "froc.csv", ("false_positives_per_scan", "sensitivity", "low", "high"), rates)
            write_froc_plot({f"{self.model} {self.version}": self.scans}, folder / "froc.png", self.rates)


COMPARISON = ("Structure", "Model", "Version", "Patients", "Dice", "HD95, mm", "Seconds a scan")


def comparison(reports: Sequence[Evaluation]) -> list[tuple[object, ...]]:
    """Return a row for each structure and model, with the models of one structure together."""
    rows = [
        (
            name,
            one.model,
            one.version,
            by["dice"].patients,
            f"{by['dice']:.3f}",
            f"{by['hd95_mm']:.1f}",
            f"{np.median(one.seconds or np.nan):.1f}",
        )
        for one in reports
        for name, by in one.overall().items()
    ]
    return sorted(rows, key=lambda row: str(row[0]))


def write_froc_plot(
    curves: Mapping[str, Sequence[froc.ScanMarks]], path: Path, ticks: Sequence[float] = froc.RATES
) -> None:
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    plot, rates = figure.subplots(), np.geomspace(ticks[0], ticks[-1], 97).tolist()
    for name, scans in curves.items():
        label = f"{name}: {sum(len(scan.lesions) for scan in scans)} lesions in {len(scans)} scans"
        plot.step(rates, froc.sensitivities(scans, rates), where="post", label=label)
        plot.fill_between(rates, *froc.sensitivity_intervals(scans, rates), step="post", alpha=0.15)
    plot.set(
        xscale="log", xlim=(rates[0], rates[-1]), ylim=(0, 1.02), xlabel="False positives a scan", ylabel="Sensitivity"
    )
    plot.set_xticks(ticks, [f"{rate:g}" for rate in ticks])
    plot.minorticks_off()
    plot.grid(alpha=0.3)
    plot.legend(loc="lower right", title="With 95% intervals over patients")
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=110)
