"""Describing a structure of the site's own, and gathering the labels that were made under its aliases."""

import json
from collections.abc import Sequence
from dataclasses import replace

from ctlabel.catalog.names import name_key
from ctlabel.catalog.structures import BY_NAME, Structure
from ctlabel.errors import Refusal
from ctlabel.imaging.grid import Grid
from ctlabel.imaging.label_files import checked_name
from ctlabel.imaging.mask import union
from ctlabel.store.labels import append, current_on, withdrawal
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site


def add_structure(
    site: Site, name: str, *, lesion: bool = False, inside: Sequence[str] = (), aliases: Sequence[str] = ()
) -> Structure:
    """Define a structure, or add to its definition. A name that is already in use keeps its spelling."""
    catalog, name = site.definitions.structures(), site.labels.known_as(checked_name(name, "The command"))
    old = catalog.own.get(name, Structure(name))
    if name in BY_NAME and (inside or (lesion and not catalog.is_lesion(name))):
        raise Refusal(f"{name} is built in, so only aliases can be added to it.")
    containers = [site.labels.known_as(one) for one in inside]
    known = {*catalog.by_name, *site.labels.structures()}
    if unknown := [one for one in containers if one not in known or one == name]:
        raise Refusal(
            f"{name} cannot lie inside {unknown[0]!r}; name a built-in structure, or another that has labels."
        )
    drawn = {name_key(one): model for model, own in site.definitions.models().items() for one in own if one != name}
    for alias in aliases:
        meaning = catalog.standard_name(checked_name(alias, "The command"))
        if meaning != name and meaning in catalog.by_name:
            raise Refusal(f"{alias!r} already stands for {meaning}, so it cannot be an alias of {name}.")
        if name_key(alias) in drawn:
            raise Refusal(f"The model {drawn[name_key(alias)]} draws {alias!r}, so it cannot be an alias of {name}.")
    structure = replace(
        old,
        kind="lesion" if lesion else old.kind,
        inside=list(dict.fromkeys([*old.inside, *containers])),
        aliases=list(dict.fromkeys([*old.aliases, *map(str.strip, aliases)])),
    )
    site.definitions.put_structure(structure)
    return structure


def gather_aliased_labels(site: Site, name: str, author: str) -> int:
    """Move the current labels under a structure's aliases to its own name, by new revisions. Returns how many scans."""
    catalog = site.definitions.structures()
    aliased = [one for one in site.labels.structures() if one != name and catalog.standard_name(one) == name]
    query = "SELECT DISTINCT fingerprint, grid FROM revisions JOIN scans USING (fingerprint) WHERE structure IN"
    moved = 0
    for fingerprint, grid in site.index.rows(f"{query} (SELECT value FROM json_each(?))", json.dumps(aliased)):
        with site.index.transaction() as connection:
            labels = [r for one, r in current_on(connection, fingerprint).items() if one in (name, *aliased)]
            if any(label.structure != name for label in labels):
                append(connection, _joined(site, labels, name, Grid.from_json(json.loads(grid))))
                for label in labels:
                    if label.structure != name:
                        append(connection, withdrawal(label, author))
                moved += 1
    return moved


def _joined(site: Site, labels: Sequence[Revision], name: str, grid: Grid) -> Revision:
    """Make one label of several, such as of two tumours. It keeps the author and coverage of the most partial."""
    mask = union([site.labels.mask(label) for label in labels])
    lead = max(labels, key=lambda label: (label.coverage != "whole", label.source != "model", label.id))
    return replace(
        lead,
        structure=name,
        mask=site.labels.files.write(mask, grid, lead.fingerprint),
        voxels=mask.count,
        absence=None if mask else lead.absence,
        base=lead.base if lead.source == "import" else f"revision {lead.id}",
        conflict=None,
    )
