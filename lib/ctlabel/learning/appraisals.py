"""Each model's stored opinion of each study, worked out ahead of time so that choosing the next one is quick."""

import json
import zlib
from collections.abc import Collection, Container, Sequence

import numpy as np

from ctlabel.learning.selection import most_informative
from ctlabel.pipelines.common.pipeline import Appraisal
from ctlabel.store.site import Site
from ctlabel.store.sources import Study

POOL = 200  # unlabelled studies kept appraised; more would keep a laptop busy for hours after each promotion
SPARE_POOL = 10  # for a model that nobody uses yet


class Appraisals:
    def __init__(self, site: Site, model: str) -> None:
        self._site, self._model = site, model

    def next_due(
        self, version: int, labelled: Collection[str], size: int = POOL, skip: Container[str] = ()
    ) -> Study | None:
        """Unseen studies of the pool first, then labelled ones (for their description), then outdated opinions."""
        rows = self._site.index.rows("SELECT study, stamp, version FROM appraisals WHERE model = ?", self._model)
        known = {(row["study"], row["stamp"]): row["version"] for row in rows}
        studies = sorted(self._site.studies.all(), key=lambda study: zlib.crc32(study.id.encode()))
        studies, refused = [study for study in studies if study.id not in skip], self.refused()
        pool = [s for s in studies if s.id not in labelled and s.id not in refused and not s.problem][:size]
        done = [study for study in studies if study.id in labelled and not study.problem][:size]
        unseen = [study for study in (*pool, *done) if (study.id, study.stamp) not in known]
        return next(iter(unseen or [study for study in pool if known[study.id, study.stamp] != version]), None)

    def put(self, study: Study, version: int, appraisal: Appraisal | None) -> None:
        """None says that the model refuses the study."""
        opinion = (appraisal.uncertainty, json.dumps(appraisal.description)) if appraisal else (None, "[]")
        self._site.index.change(
            "INSERT OR REPLACE INTO appraisals VALUES (?, ?, ?, ?, ?, ?)",
            self._model,
            study.id,
            study.stamp,
            version,
            *opinion,
        )

    def refused(self) -> set[str]:
        return {study for study, appraisal in self.all().items() if appraisal is None}

    def all(self) -> dict[str, Appraisal | None]:
        query = "SELECT a.* FROM appraisals a JOIN studies s ON s.id = a.study AND s.stamp = a.stamp WHERE model = ?"
        return {
            row["study"]: None
            if row["uncertainty"] is None
            else Appraisal(row["uncertainty"], json.loads(row["description"]))
            for row in self._site.index.rows(query, self._model)
        }


def best_appraised(
    candidates: Sequence[str], taken: Collection[str], appraisals: dict[str, Appraisal | None]
) -> str | None:
    """None if no candidate has been appraised yet."""
    ready = {study: appraisal for study in candidates if (appraisal := appraisals.get(study))}
    if not ready:
        return None
    others = [appraisal.description for study in taken if (appraisal := appraisals.get(study))]
    uncertainties, descriptions = zip(*((a.uncertainty, a.description) for a in ready.values()), strict=True)
    return list(ready)[most_informative(np.array(uncertainties), np.array(descriptions), np.array(others))]
