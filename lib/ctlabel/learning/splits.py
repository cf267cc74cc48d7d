"""Which patients train a model and which judge it. A patient, once placed, never moves."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from typing import Literal

from ctlabel.errors import Refusal
from ctlabel.store.site import Site

Role = Literal["training", "held_out"]
MIN_HELD_OUT = 2
MIN_PATIENTS = 4
HELD_OUT_SHARE = 0.2


def place_patients(
    patients: Set[str], corrected: Set[str], placed: Mapping[str, Role], labelled_with: Iterable[Set[str]] = ()
) -> dict[str, Role]:
    """Give each patient a role. Each group gets some corrected patients, since both training and promotion need them.

    `labelled_with` has the patients of each structure. Where there is a choice, half of each stay in training.
    """
    roles = {patient: role for patient, role in placed.items() if patient in patients}
    waiting = sorted(patients - roles.keys(), key=lambda patient: hashlib.sha256(patient.encode()).digest())
    groups = list(labelled_with)

    def held_among(some: Set[str]) -> int:
        return sum(roles.get(patient) == "held_out" for patient in some)

    def hold_out(pool: list[str], among: Set[str], target: int) -> None:
        while held_among(among) < target and (free := [patient for patient in pool if patient not in roles]):
            scarce = {patient for group in groups if 2 * (held_among(group) + 1) > len(group) for patient in group}
            roles[next((patient for patient in free if patient not in scarce), free[0])] = "held_out"

    share = max(min(MIN_HELD_OUT, len(corrected) // 2), round(HELD_OUT_SHARE * len(corrected)))
    hold_out([patient for patient in waiting if patient in corrected], corrected, share)
    hold_out(
        sorted(waiting, key=lambda p: p in corrected),
        patients,
        max(MIN_HELD_OUT, round(HELD_OUT_SHARE * len(patients))),
    )
    return {patient: roles.get(patient, "training") for patient in patients}


def stored_roles(site: Site, model: str, patient_of: Mapping[str, str]) -> dict[str, Role]:
    """Return each placed patient's role, which outlasts the renaming or removal of their scans.

    If patients.csv later joins a held-out study to a trained one, that patient can no longer judge.
    """
    roles: dict[str, Role] = {}
    query = "SELECT s.id, p.patient, role FROM splits p LEFT JOIN studies s USING (fingerprint) WHERE model = ?"
    for study, patient_then, role in site.index.rows(f"{query} ORDER BY role", model):
        roles |= dict.fromkeys(filter(None, (patient_then, patient_of.get(study))), role)
    return roles


def split_studies(
    site: Site,
    model: str,
    corrected_by_study: Mapping[str, bool],
    *,
    store: bool,
    structures: Mapping[str, Iterable[str]] | None = None,
    is_taught: bool = False,
) -> dict[str, Role]:
    """Return a role for each labelled study, or refuse and say how many more patients are needed.

    A model that `is_taught` by another needs no corrected label.
    """
    listed = site.patients()
    patient_of = {study: patient.id for study, patient in listed.items()}
    studies = [study for study in corrected_by_study if study in patient_of]
    patients = {patient_of[study] for study in studies}
    corrected = {patient_of[study] for study in studies if corrected_by_study[study]}
    if len(patients) < MIN_PATIENTS:
        raise Refusal(
            f"Training {model} needs labels for at least {MIN_PATIENTS} patients, as {MIN_HELD_OUT} are kept to "
            f"test it. There are {len(patients)}: label {MIN_PATIENTS - len(patients)} more."
        )
    labelled_with = defaultdict(set)
    for study in studies:
        for structure in (structures or {}).get(study, ()):
            labelled_with[structure].add(patient_of[study])
    roles = place_patients(patients, corrected, stored_roles(site, model, patient_of), labelled_with.values())
    if not is_taught and (missing := 2 - len({roles[patient] for patient in corrected})):
        raise Refusal(
            f"Training {model} needs a corrected label to learn from and another to be tested on; unchanged "
            f"auto-labels cannot show an improvement. Correct {missing} more new patient(s)."
        )
    if missing := max(MIN_HELD_OUT - list(roles.values()).count("held_out"), 0):
        raise Refusal(f"Training {model} needs {MIN_HELD_OUT} test patients; label {missing} more new patient(s).")
    if store:
        rows = []
        for study in studies:
            fingerprint = site.studies.get(study).fingerprint or site.studies.volume(study, keep=False).fingerprint
            rows.append(
                (model, fingerprint, patient_of[study] if listed[study].known else None, roles[patient_of[study]])
            )
        with site.index.transaction() as connection:
            connection.executemany(
                "INSERT INTO splits VALUES (?1, ?2, ?3, ?4)"
                " ON CONFLICT DO UPDATE SET patient = coalesce(?3, patient), role = max(role, ?4)",
                rows,
            )
    return {study: roles[patient_of[study]] for study in studies}
