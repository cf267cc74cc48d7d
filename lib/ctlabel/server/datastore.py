"""The label store behind MONAI Label's datastore interface."""

import hashlib
import io
import json
import logging
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from monailabel.interfaces.datastore import Datastore

from ctlabel import memory
from ctlabel.catalog.structures import BOXES, in_drawing_order
from ctlabel.datasets import monai_label
from ctlabel.datasets.exporting import export_labels
from ctlabel.errors import NotFound, Refusal, TooLarge, Unavailable
from ctlabel.files import scratch_folder, trim_folder, write_text
from ctlabel.imaging.boxes import MAX_BYTES, from_markups
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.image_files import read_header
from ctlabel.imaging.label_files import has_layers, read_segments
from ctlabel.imaging.mask import Mask, visible_parts
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.slice_stack import SliceStack
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image, write_masks
from ctlabel.server.clients import Client
from ctlabel.server.open_scans import OpenScans
from ctlabel.store.checking import stranded_labels
from ctlabel.store.entries import Entry
from ctlabel.store.openings import Name
from ctlabel.store.reviews import Verdicts
from ctlabel.store.revisions import Revision
from ctlabel.store.site import Site
from ctlabel.store.sources import Study
from ctlabel.store.study_ids import MAX_ID_LENGTH, file_safe

logger = logging.getLogger(__name__)

FINAL, BOXES_TAG = "final", "boxes"
READING_TAGS = ("reading_1", "reading_2")
COPIES_BYTES = 2 * 1024**3
_OPENED_AS_IS = (".nii.gz", ".nii", ".nrrd", ".mha")


def checked_label_info(given: Any, example: str) -> list[dict[str, Any]] | None:
    """Return a viewer's list of segment names, or refuse with an example of the right form."""
    if given is not None and not (isinstance(given, list) and all(isinstance(entry, dict) for entry in given)):
        raise Refusal(f"label_info must be a list such as {example}.")
    return given


class SiteDatastore(Datastore):
    """A label's id is its study's, and its tag `final` is every structure as last submitted; `boxes` is the boxes."""

    def __init__(self, site: Site) -> None:
        self.site, self.open_scans = site, OpenScans(site)
        self._copies = site.state / "cache" / "copies"
        self._name, self._description = "ctlabel", "CT studies with their label revisions"

    def submit(
        self, image_id: str, label: Path, tag: str, params: dict[str, Any], name: str
    ) -> tuple[str, list[Entry]]:
        if tag != FINAL:
            raise Refusal(f"Labels are submitted under the tag {FINAL!r}, not {tag[:40]!r}.")
        label_info = checked_label_info(params.get("label_info") or None, '[{"name": "right_lung", "idx": 1}]')
        client = Client.in_request(params)
        study, volume, upload = self.scan_for(client, image_id, submitting=True)
        memory.claim(volume.hu.size)
        if label.suffix == ".json":
            with label.open("rb") as file:
                submit = self.site.submits.of_boxes(client.key, volume, from_markups(file.read(MAX_BYTES + 1), name))
        else:
            segments = read_segments(label, volume.stored_grid, label_info, name)
            submit = self.site.submits.of_segments(
                client.key, volume, segments, "layers" if has_layers(label) else "flat", author=client.author
            )
        if upload:  # only now, so that a refused submit leaves the scan private
            study = self.site.studies.add_upload(volume, image_id)
            self.site.openings.became_study(upload, study)
        return study, self.site.submits.record(study, submit, client.author)

    def scan_for(self, client: Client, name: str, *, submitting: bool = False) -> tuple[str, Volume, str | None]:
        """Return the study that a client means by a name, its scan, and the upload's id if that is still private."""
        if (meant := self.site.openings.meant_by(client.key, name)) and meant.upload:
            volume = self.open_scans.volume(meant.upload)
            return self.open_scans.study_of(volume, search=False), volume, meant.upload
        return *self.site.scan_for(client.key, name, submitting=submitting), None

    def add_volume(self, image_id: str, volume: Volume, client: Client, *, private: bool = False) -> str:
        """Take in a scan, and return its id. A `private` one is a study only once a label is submitted for it."""
        if len(image_id) > MAX_ID_LENGTH:
            raise TooLarge(f"An image id has at most {MAX_ID_LENGTH} characters.")
        if re.search(r"^[/\\]|^\w:[/\\]|(^|[/\\])\.\.($|[/\\])", image_id):
            raise Refusal(f"The image id {image_id!r} is a path; give the scan a plain name.")
        studies, upload = self.site.studies, None
        if private:
            studies.refresh(search_seconds=0)
            if (study := studies.matching(volume, image_id)) is None:
                study, upload = studies.next_upload_id(image_id), self.open_scans.add(volume)
        else:
            study = studies.add_upload(volume, image_id)
        # Slicer goes on using its own name for the scan, whatever id it is given.
        scan = Name(volume.fingerprint, study, upload, opened=True)
        self.site.openings.upload(client.key, {image_id, study}, scan, named=client.named)
        return study

    def withdraw(self, study: str, tag: str, structure: str, client: Client) -> list[Revision]:
        """Withdraw one structure, or else all that is under the tag."""
        if tag not in (FINAL, BOXES_TAG):
            raise NotFound(f"There is no label tagged {tag[:40]!r}; the tags are {FINAL!r} and {BOXES_TAG!r}.")
        self.site.refresh_if_reachable()
        if self.site.studies.find(study) is None:
            raise NotFound(f"There is no study {study[:MAX_ID_LENGTH]!r}.")
        chosen = [structure] if structure else [BOXES] if tag == BOXES_TAG else None
        return self.site.withdraw(study, chosen, client.author)

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        return self.submit(image_id, Path(label_filename), label_tag, label_info, Path(label_filename).name)[0]

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        path = Path(image_filename)
        return self.add_volume(image_id or split_extension(path)[0], read_volume(path), Client.in_request(image_info))

    def get_image_uri(self, image_id: str) -> str:
        """One file that a viewer opens on the server's own grid: the user's, or a converted copy."""
        original = self.site.studies.plain_file(self.site.studies.get(image_id))
        if original and original.name.endswith(_OPENED_AS_IS) and not _is_sheared(original):
            return str(original)
        volume = self.site.studies.volume(image_id)
        memory.claim(volume.hu.size)
        name = f"{file_safe(image_id)}{_served_extension(self.site.studies.get(image_id))}"
        return self._copy(volume.image_key, name, lambda path: write_image(volume.image(), path))

    def get_label_uri(self, label_id: str, label_tag: str, client: Client | None = None, reader: str = "") -> str:
        """Return a file with the current label, as `reader` may see it. A `client` has thereby loaded that label."""
        volume, name = self.site.studies.volume(label_id), file_safe(label_id)
        if label_tag == BOXES_TAG and (
            boxed := self.site.labels.current(label_id, boxes=True, reader=reader).get(BOXES)
        ):
            path = self._copy(boxed.content, f"{name}.mrk.json", lambda path: write_text(path, boxed.boxes or ""))
            saved = {BOXES: self.site.as_base(boxed)}
        elif label_tag == FINAL and (saved := self.site.saved(label_id, reader=reader)):
            masks = {structure: base.mask for structure, base in saved.items()}
            path = self._label_file(volume, masks, f"{name}.nrrd", with_table=True)
        elif label_tag in READING_TAGS and (readings := self.site.readings.of(volume.fingerprint)):
            reading = (readings.first, readings.second)[READING_TAGS.index(label_tag)]
            masks = {structure: self.site.labels.mask(r) for structure, r in reading.items() if structure != BOXES}
            return self._label_file(volume, masks, f"{name}-{label_tag}.seg.nrrd")
        else:
            raise NotFound(f"{label_id} has no label tagged {label_tag[:40]!r}.")
        if client:
            shown = visible_parts({structure: base.mask for structure, base in saved.items()})
            bases = {structure: replace(base, flattened=shown[structure]) for structure, base in saved.items()}
            self.site.openings.add_bases(client.key, label_id, volume, bases)
        return path

    def _label_file(self, volume: Volume, masks: Mapping[str, Mask], name: str, *, with_table: bool = False) -> str:
        memory.claim(volume.hu.size)
        content = (volume.image_key, sorted((structure, mask.digest) for structure, mask in masks.items()))
        write = partial(write_masks, masks, volume.stored_grid, with_table=with_table)
        return self._copy((content, with_table), name, write)

    def get_image(self, image_id: str, params: Any = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_image_uri(image_id)).read_bytes())

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_label_uri(label_id, label_tag)).read_bytes())

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        study = self.site.studies.get(image_id)
        return {**json.loads(study.info), **({"problem": study.problem} if study.problem else {})}

    def get_label_info(self, label_id: str, label_tag: str, reader: str = "") -> dict[str, Any]:
        study = self.site.studies.get(label_id)
        current = self.site.labels.current(study.id, reader=reader)
        return (
            _label_info(study, current, self.site.reviews.verdicts(study.fingerprint))
            if current and label_tag == FINAL
            else {}
        )

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return {image_id: FINAL} if self.site.labels.current(image_id) else {}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return image_id if tag == FINAL and self.site.labels.current(image_id) else ""

    def list_images(self) -> list[str]:
        return [study.id for study in self.site.studies.all()]

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return sorted(self.site.labels.all_current(labels or None, copies=True)) if label_tag in (None, FINAL) else []

    def get_unlabeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return sorted(set(self.list_images()) - set(self.get_labeled_images(label_tag, labels)))

    def datalist(self) -> list[dict[str, Any]]:
        """List the files of each labelled study. Rejected labels are left out, and unreadable ones with a log line."""
        entries = []
        for study, revisions in sorted(self.site.reviews.usable(self.site.labels.all_current()).items()):
            try:
                with memory.turn():
                    volume = self.site.studies.volume(study)
                    if masks := {name: base.mask for name, base in self.site.saved(study, revisions).items()}:
                        label = self._label_file(volume, masks, f"{file_safe(study)}.nrrd")
                        entries.append({"image": self.get_image_uri(study), "label": label})
            except Unavailable:
                raise
            except Refusal as refusal:
                logger.warning("%s is left out of the training list: %s", study, refusal)
        return entries

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        """Write a ZIP of the labelled studies in MONAI Label's layout. `left-out.txt` names any that it lacks."""
        with scratch_folder(self._copies.parent) as scratch, memory.turn():
            folder = scratch / "dataset"
            problems = export_labels(self.site, monai_label.export, folder, limit=limit_cases, with_key=False)
            left_out = [f"{study}: {problem}" for study, problem in problems.items() if problem]
            if left_out := left_out + stranded_labels(self.site.labels):
                write_text(folder / "left-out.txt", "\n".join(left_out) + "\n")
            self._copies.mkdir(exist_ok=True)
            archive = Path(shutil.make_archive(str(folder), "zip", folder))
            return str(archive.rename(self._copies / f"{uuid.uuid4().hex}.zip"))

    def status(self) -> dict[str, Any]:
        completed = self.site.labels.labelled_count()
        return {"total": self.site.studies.count(), "completed": completed, "label_tags": {FINAL: completed}}

    def json(self, reader: str = "") -> dict[str, Any]:
        current, objects = self.site.labels.all_current(copies=True), {}
        verdicts, hidden = self.site.reviews.verdicts(), self.site.readings.blind_scans(reader)
        for study in self.site.studies.all():
            image: dict[str, Any] = {
                "ext": split_extension(study.location)[1],
                "info": {"name": _download_name(study), **({"problem": study.problem} if study.problem else {})},
            }
            segments = {} if study.fingerprint in hidden else current.get(study.id, {})
            image["info"] |= {"ts": int(max(r.time for r in segments.values()))} if segments else {}
            labels = (
                {BOXES_TAG: {"ext": ".mrk.json", "info": _label_info(study, {BOXES: segments.pop(BOXES)}, verdicts)}}
                if BOXES in segments
                else {}
            )
            if segments:
                labels[FINAL] = {"ext": ".nrrd", "info": _label_info(study, segments, verdicts)}
            objects[study.id] = {"image": image, "labels": labels}
        return {"name": self._name, "description": self._description, "objects": objects}

    def refresh(self) -> None:
        self.site.studies.refresh()

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        self.site.studies.update_info(image_id, info)

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any]) -> NoReturn:
        raise Refusal("A label's record cannot be changed; submit a new revision.")

    def remove_image(self, image_id: str) -> NoReturn:
        raise Refusal("The server never deletes images. Move the file out of the studies folder; its labels are kept.")

    def remove_label(self, label_id: str, label_tag: str) -> None:
        self.withdraw(label_id, label_tag, "", Client.in_request({}))

    def name(self) -> str:
        return self._name

    def set_name(self, name: str) -> None:
        self._name = name

    def description(self) -> str:
        return self._description

    def set_description(self, description: str) -> None:
        self._description = description

    def _copy(self, content: object, name: str, write: Callable[[Path], None]) -> str:
        """Return a cached file, which is written first if need be. `content` must tell it from every other."""
        path = self._copies / hashlib.sha256(repr(content).encode()).hexdigest()[:32] / name
        if path.exists():
            path.touch()
        else:
            write(path)
            trim_folder(self._copies, max_bytes=COPIES_BYTES, keep=path)
        return str(path)


def _is_sheared(path: Path) -> bool:
    """Viewers differ in what they make of a shear, so they get the slices squarely stacked."""
    return isinstance(read_header(path, path.name).grid, SliceStack)


def _served_extension(study: Study) -> str:
    return next((extension for extension in _OPENED_AS_IS if study.location.endswith(extension)), ".nrrd")


def _download_name(study: Study) -> str:
    """Slicer keeps downloads by name, so the name changes whenever the files do."""
    return f"{file_safe(study.id)}-{zlib.crc32(study.stamp.encode()):08x}{_served_extension(study)}"


def _label_info(study: Study, current: dict[str, Revision], verdicts: Verdicts) -> dict[str, Any]:
    """Describe a label. `name`, `client_id` and `segmentationMeta` are what Slicer's Reviewer module reads."""
    last, words = max(current.values(), key=lambda label: label.id), {verdicts.word_for(r) for r in current.values()}
    segments = [
        {"name": r.structure, "idx": value, "kind": r.kind, "author": r.author, "revision": r.id}
        | ({"review": verdicts.word_for(r)} if verdicts.on(r) else {})
        for value, r in enumerate((current[name] for name in in_drawing_order(current)), 1)
    ]
    info = {
        "ts": int(last.time),
        "label_info": segments,
        "name": f"{file_safe(study.id)}.nrrd",
        "client_id": last.author,
    }
    review = max(filter(None, map(verdicts.on, current.values())), key=lambda one: one.time, default=None)
    level = json.loads(study.info).get("level", "")
    if review or level:
        info["segmentationMeta"] = {
            "status": "approved" if words == {"approved"} else "flagged" if verdicts.returned(current.values()) else "",
            "approvedBy": review.reviewer if review else "",
            "comment": review.comment if review else "",
            "level": level,
            "editTime": int(review.time if review else last.time),
        }
    return info
