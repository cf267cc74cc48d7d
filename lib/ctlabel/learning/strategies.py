"""Which study an annotator gets next."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ctlabel.errors import Incomplete, Refusal, Unavailable
from ctlabel.learning.appraisals import Appraisals, best_appraised
from ctlabel.pipelines.common.pipeline import Pipeline
from ctlabel.store.leases import Choose
from ctlabel.store.site import Site

MAX_INCOMPLETE = 10  # series in a row that a PACS cannot send, before a request gives up
PASSED_OVER_SECONDS = 3600


def labelled_for(site: Site, pipeline: Pipeline | None, only: str | None = None) -> set[str]:
    """Studies with a label of the whole scan for the model; without a model, studies with any label."""
    # A submit of one lung says that the other is not there to draw.
    return site.labels.studies_with(pipeline.learns if pipeline else None, only)


@dataclass(frozen=True)
class Chooser:
    """A way to choose among the studies that `pipeline` has no label for: by appraisal, or else at random."""

    pipeline: Pipeline | None = None
    informative: bool = False


class _Pool:
    def __init__(self, site: Site, chooser: Chooser) -> None:
        self._informative, self._labelled = chooser.informative, labelled_for(site, chooser.pipeline)
        self._appraisals = Appraisals(site, chooser.pipeline.learner.name).all() if chooser.pipeline else {}
        usable = [study for study in site.studies.readable() if self._appraisals.get(study, True)]
        # One shuffle for each site, not a fresh draw, so that the next studies are known and can be pre-labelled.
        salt = str(site.state).encode(errors="replace")
        self.studies = sorted(
            (s for s in usable if s not in self._labelled),
            key=lambda study: hashlib.sha256(salt + study.encode()).digest(),
        )

    def choose(self, held: set[str], opened: dict[str, float]) -> str | None:
        free = [study for study in self.studies if study not in held]
        fresh = [study for study in free if study not in opened]
        if not fresh:  # only studies that this annotator passed over are left
            return min(free, key=lambda study: opened[study], default=None)
        return (self._informative and best_appraised(fresh, self._labelled | held, self._appraisals)) or fresh[0]


def upcoming(site: Site, chooser: Chooser, count: int) -> list[str]:
    """The studies that would be handed out next, also to someone who has passed over others."""
    pool, held, chosen = _Pool(site, chooser), set(site.leases.open_studies()), list[str]()
    for passed_over in (site.leases.opened_studies(), {}):
        taken: set[str] = set()
        while len(taken) < count and (study := pool.choose(held | taken, passed_over)):
            taken.add(study)
            chosen.append(study)
    return list(dict.fromkeys(chosen))


def next_unlabelled(
    site: Site, client: str, chooser: Chooser, *, named: bool = True, first: Mapping[str, float] | None = None
) -> str | None:
    """Choose a study, and open it for `client`. Until appraisals are ready, the informative choice is a random one.

    Labelled studies in `first` come before all others, unless the client has opened them since the time given.
    """
    pool, waiting = _Pool(site, chooser), dict(first or {})

    def choose(held: set[str], opened: dict[str, float]) -> str | None:
        free = [study for study in waiting if study not in held]
        new = next((study for study in free if opened.get(study, 0) <= waiting[study]), None)
        return new or pool.choose(held, opened) or min(free, key=lambda study: opened[study], default=None)

    def is_wanted(study: str) -> bool:  # it may turn out to be a labelled scan's copy
        return study in waiting or study not in labelled_for(site, chooser.pipeline, study)

    return open_chosen(site, client, choose, is_wanted, named=named)


def next_in_order(site: Site, client: str, studies: Sequence[str], *, named: bool = True) -> str | None:
    """Open the first study that nobody has open. Those that the client has just passed over go to the back."""

    def choose(held: set[str], opened: dict[str, float]) -> str | None:
        lately = {study: when for study, when in opened.items() if when > time.time() - PASSED_OVER_SECONDS}
        return min((one for one in studies if one not in held), key=lambda one: lately.get(one, 0), default=None)

    return open_chosen(site, client, choose, lambda study: True, named=named)


def open_chosen(
    site: Site, client: str, choose: Choose, is_wanted: Callable[[str], bool], *, named: bool
) -> str | None:
    """Lease and open a study, passing over those that cannot be read or are not wanted after all."""
    tried, incomplete = set[str](), list[Incomplete]()
    while len(incomplete) < MAX_INCOMPLETE and (
        study := site.leases.claim(client, lambda held, opened: choose(held | tried, opened), named=named)
    ):
        tried.add(study)
        try:
            volume = site.studies.volume(study)
            if is_wanted(study):
                site.openings.open(client, study, volume, named=named)
                return study
        except Unavailable:
            site.leases.release(client, study)
            raise
        except Incomplete as refusal:
            incomplete.append(refusal)
        except Refusal:
            pass
        site.leases.release(client, study)
    if incomplete:
        raise incomplete[-1]
    return None


def resume(site: Site, client: str, author: str, study: str = "", *, named: bool = True) -> str | None:
    """Open the named study, or the one that this author labelled last, or failing that the one that anyone did."""
    if not study:
        revisions = [r for by_structure in site.labels.all_current().values() for r in by_structure.values()]
        if not revisions:
            return None
        study = max(revisions, key=lambda revision: (revision.author == author, revision.id)).study
    study = site.study_named(study)
    volume = site.studies.volume(study)
    site.leases.claim(client, lambda held, opened: study, named=named)
    site.openings.open(client, study, volume, named=named)
    return study
