"""Sending labels to the PACS. What is waiting is worked out from the revisions, so a kill cannot lose an errand."""

import logging

from ctlabel.catalog.structures import BOXES
from ctlabel.errors import Refusal
from ctlabel.store.index import Index
from ctlabel.store.pacs.connection import Pacs
from ctlabel.store.seg_export import saved_as_dicom
from ctlabel.store.site import Site


def waiting(index: Index) -> dict[str, int]:
    """The latest revision of each study that the PACS does not have yet."""
    rows = index.rows(
        "SELECT s.id, MAX(r.id) FROM revisions r JOIN studies s ON s.fingerprint = r.fingerprint"
        " LEFT JOIN sent_to_pacs sent ON sent.study = s.id"
        " WHERE s.key LIKE 'pacs:%' AND s.present AND r.standing IN ('label', 'withdrawn')"
        " AND r.id > coalesce(sent.revision, 0) AND r.structure != ? GROUP BY s.id",
        BOXES,
    )
    return dict(map(tuple, rows))


def send_waiting(site: Site, pacs: Pacs) -> list[str]:
    """Returns the problems. One study that fails does not hold up the others."""
    problems = []
    for study, revision in waiting(site.index).items():
        try:
            pacs.store(saved_as_dicom(site, study))
            site.index.change("INSERT OR REPLACE INTO sent_to_pacs VALUES (?, ?)", study, revision)
        except Refusal as refusal:
            problems.append(str(refusal))
        except Exception as error:
            logging.getLogger(__name__).exception("The DICOM SEG of %s could not be made", study)
            problems.append(f"The DICOM SEG of {study} could not be made: {type(error).__name__}.")
    return problems
