"""The label store behind MONAI Label's datastore interface."""

import io
import json
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from monailabel.interfaces.datastore import Datastore

from ctlabel.datasets.layouts import export_labels
from ctlabel.errors import NotFound, Refusal, TooLarge
from ctlabel.files import trim_folder, write_text
from ctlabel.imaging.boxes import MAX_BYTES, from_markups
from ctlabel.imaging.formats import split_extension
from ctlabel.imaging.label_files import read_segments
from ctlabel.imaging.mask import flatten
from ctlabel.imaging.reading import read_volume
from ctlabel.imaging.volume import Volume
from ctlabel.imaging.writing import write_image, write_labels
from ctlabel.server.clients import Client
from ctlabel.server.open_scans import OpenScans
from ctlabel.store.labels import Entry, Revision
from ctlabel.store.site import Site
from ctlabel.store.study_ids import MAX_ID_LENGTH, file_safe
from ctlabel.structures import BOXES, in_drawing_order

FINAL, BOXES_TAG = "final", "boxes"
COPIES_BYTES = 2 * 1024**3
_OPENED_AS_IS = (".nii.gz", ".nii", ".nrrd", ".mha")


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
        label_info = params.get("label_info") or None
        if label_info is not None and not (
            isinstance(label_info, list) and all(isinstance(e, dict) for e in label_info)
        ):
            raise Refusal('label_info must be a list such as [{"name": "right_lung", "idx": 1}].')
        client = Client.in_request(params)
        study = self.site.leases.resolve(client.key, image_id)
        volume = self.site.studies.volume(study)
        if label.suffix == ".json":
            with label.open("rb") as file:
                boxes = from_markups(file.read(MAX_BYTES + 1), name)
            return study, self.site.submit_boxes(study, volume, boxes, client=client.key, author=client.author)
        segments = read_segments(label, volume.stored_grid, label_info, name)
        return study, self.site.submit(study, volume, segments, client=client.key, author=client.author)

    def add_volume(self, image_id: str, volume: Volume, client: Client) -> str:
        if len(image_id) > MAX_ID_LENGTH:
            raise TooLarge(f"An image id has at most {MAX_ID_LENGTH} characters.")
        if re.search(r"^[/\\]|^\w:[/\\]|(^|[/\\])\.\.($|[/\\])", image_id):
            raise Refusal(f"The image id {image_id!r} is a path; give the scan a plain name.")
        study = self.site.studies.add_upload(volume, image_id)
        # Slicer uploads once for each time it opens a file. If it ran no model this time, older bases are stale.
        was_open = self.open_scans.became_study(volume, study, client.key)
        if not was_open and client.key not in self.site.leases.holders(study):
            self.site.leases.open(client.key, study)
        self.site.leases.set_alias(client.key, image_id, study)
        return study

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        return self.submit(image_id, Path(label_filename), label_tag, label_info, Path(label_filename).name)[0]

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        path = Path(image_filename)
        return self.add_volume(image_id or split_extension(path)[0], read_volume(path), Client.in_request(image_info))

    def get_image_uri(self, image_id: str) -> str:
        """One file that a viewer opens on the server's own grid: the user's, or a converted copy."""
        original = self.site.studies.plain_file(self.site.studies.get(image_id))
        if original and original.name.endswith(_OPENED_AS_IS):
            return str(original)
        volume = self.site.studies.volume(image_id)
        return self._copy(
            f"{volume.fingerprint}/{file_safe(image_id)}.nrrd",
            lambda path: write_image(volume.image(), path, durable=False),
        )

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        volume = self.site.studies.volume(label_id)
        if label_tag == BOXES_TAG and (boxed := self.site.labels.current(label_id, boxes=True).get(BOXES)):
            name = f"revision-{boxed.id}/{file_safe(label_id)}.mrk.json"
            return self._copy(name, lambda path: write_text(path, boxed.boxes or ""))
        saved = self.site.saved(label_id) if label_tag == FINAL else {}
        if not saved:
            raise NotFound(f"{label_id} has no label tagged {label_tag[:40]!r}.")
        labels, names = flatten({name: base.mask for name, base in saved.items()}, volume.hu.shape)
        name = f"revision-{max(base.revision or 0 for base in saved.values())}/{file_safe(label_id)}.nrrd"
        return self._copy(name, lambda path: write_labels(labels, volume.stored_grid, names, path, durable=False))

    def get_image(self, image_id: str, params: Any = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_image_uri(image_id)).read_bytes())

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> io.BytesIO:
        return io.BytesIO(Path(self.get_label_uri(label_id, label_tag)).read_bytes())

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        study = self.site.studies.get(image_id)
        return {**json.loads(study.info), **({"problem": study.problem} if study.problem else {})}

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        current = self.site.labels.current(self.site.studies.get(label_id).id)
        return _label_info(current) if current and label_tag == FINAL else {}

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return {image_id: FINAL} if self.site.labels.current(image_id) else {}

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return image_id if tag == FINAL and self.site.labels.current(image_id) else ""

    def list_images(self) -> list[str]:
        return [study.id for study in self.site.studies.all()]

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return sorted(self.site.labels.all_current(labels or None)) if label_tag in (None, FINAL) else []

    def get_unlabeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        return sorted(set(self.list_images()) - set(self.get_labeled_images(label_tag, labels)))

    def datalist(self) -> list[dict[str, Any]]:
        return [
            {"image": self.get_image_uri(s), "label": self.get_label_uri(s, FINAL)}
            for s in self.get_labeled_images()
            if self.site.labels.current(s)
        ]

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        """A ZIP of the labelled studies in MONAI Label's layout."""
        self._copies.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._copies.parent) as folder:
            for _ in export_labels(self.site, "monailabel", Path(folder), limit=limit_cases):
                pass
            return shutil.make_archive(str(self._copies / uuid.uuid4().hex), "zip", folder)

    def status(self) -> dict[str, Any]:
        completed = self.site.labels.labelled_count()
        return {"total": self.site.studies.count(), "completed": completed, "label_tags": {FINAL: completed}}

    def json(self) -> dict[str, Any]:
        current, objects = self.site.labels.all_current(), {}
        for study in self.site.studies.all():
            image = {
                "ext": split_extension(study.location)[1],
                "info": {"problem": study.problem} if study.problem else {},
            }
            segments = current.get(study.id, {})
            labels = (
                {BOXES_TAG: {"ext": ".mrk.json", "info": _label_info({BOXES: segments.pop(BOXES)})}}
                if BOXES in segments
                else {}
            )
            if segments:
                labels[FINAL] = {"ext": ".nrrd", "info": _label_info(segments)}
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

    def remove_label(self, label_id: str, label_tag: str) -> NoReturn:
        raise Refusal("Labels are never deleted. Submit a correction, or go back with `ctlabel history --restore`.")

    def name(self) -> str:
        return self._name

    def set_name(self, name: str) -> None:
        self._name = name

    def description(self) -> str:
        return self._description

    def set_description(self, description: str) -> None:
        self._description = description

    def _copy(self, name: str, write: Callable[[Path], None]) -> str:
        path = self._copies / name
        if path.exists():
            path.touch()
        else:
            write(path)
            trim_folder(self._copies, max_bytes=COPIES_BYTES, keep=path)
        return str(path)


def _label_info(current: dict[str, Revision]) -> dict[str, Any]:
    names = in_drawing_order(current)
    return {
        "ts": int(max(revision.time for revision in current.values())),
        "label_info": [
            {"name": n, "idx": value, "kind": current[n].kind, "author": current[n].author, "revision": current[n].id}
            for value, n in enumerate(names, 1)
        ],
    }
