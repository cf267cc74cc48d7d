"""Several annotators do things in any order, and three promises hold throughout.

Every acknowledged revision stays readable. After a submit, what the annotator sees is current, or the reply says that
it is not and how to make it so. No lesion is called absent without evidence.
"""

import shutil
import tempfile
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from ctlabel.imaging.mask import EMPTY, Mask, union
from ctlabel.store.site import Site
from tests.support.scans import block, small_scan, write
from tests.support.viewers import Viewer, with_fixed_models

FINGERPRINTS = [small_scan(seed).fingerprint for seed in range(2)]
STRUCTURES = ("right_lung", "lung_nodule", "heart", "Scar")
# Two people have names. The other two share Slicer's default one, and one address.
NAMES = ("ann", "bo", "user-xyz", "user-xyz")
people, scans = st.integers(0, len(NAMES) - 1), st.sampled_from([0, 0, 0, 1])
strokes = st.builds(
    lambda z, y, x: block((z, z + 2), (y, y + 2), (x, x + 2)), st.integers(3, 5), st.integers(4, 6), st.integers(2, 9)
)


class Person(Viewer):
    """Remembers, apart from the server, what this one person has been shown since they opened their scan."""

    def begin(self, scan):
        self.scan, self.searched, self.had_a_nodule, self.has_seen = scan, False, False, set()


class Annotating(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.files = [write(small_scan(n), self.folder / "studies" / f"r{n}.nrrd") for n in range(2)]
        self.client = with_fixed_models(self.folder / "studies", models="lung,lung_nodule,lung_nodule_click")
        self.site = Site(self.folder / "studies")
        self.people = [Person(self.client, self.folder, name) for name in NAMES]
        self.acknowledged = {}

    def teardown(self):
        shutil.rmtree(self.folder)

    def labels_of(self, scan):
        return self.site.labels.current_on_scan(FINGERPRINTS[scan])

    @initialize(count=st.integers(2, 4))
    def arrive(self, count):
        """In some runs the default client id is one person's alone."""
        self.count = count
        for who in range(count):
            self.open(who, 0, "server")

    @rule(who=people, scan=scans, how=st.sampled_from(["server", "server", "new plugin", "old plugin"]))
    def open(self, who, scan, how):
        person = self.people[who % self.count]
        if how == "server":
            person.open(self.files[scan].stem)
        else:
            person.load(write(small_scan(scan), self.folder / f"own-{scan}.nrrd"), old_plugin=how == "old plugin")
        person.begin(scan)
        if (
            how != "server"
        ):  # the server hears of it with the first model or submit, and this stands for the work before
            person.paint("heart", block((8, 10), (2, 4), (8, 10)))

    @rule(who=people, model=st.sampled_from(["lung", "lung_nodule", "saved", "saved"]))
    def run(self, who, model):
        person = self.people[who % self.count]
        if model == "saved" and not self.labels_of(person.scan):
            assert person.ask(model).status_code == 404
            return
        person.run(model)
        person.searched |= model == "lung_nodule"
        if model == "saved":
            self.note_loaded(person, STRUCTURES)
        else:  # a label with the same voxels as a result that was shown has been seen, too
            person.has_seen |= {
                (name, mask.digest) for name, mask in person.segments.items() if mask or person.searched
            }

    @rule(who=people, x=st.integers(13, 17))
    def click(self, who, x):
        person = self.people[who % self.count].click(x, 9, 8)
        person.has_seen.add(("lung_nodule", person.segments["lung_nodule"].digest))
        label = self.labels_of(person.scan).get("lung_nodule")
        if label and not self.site.labels.mask(label) - person.segments["lung_nodule"]:
            self.note_loaded(person, ["lung_nodule"])

    def note_loaded(self, person, structures):
        for name, label in self.labels_of(person.scan).items():
            if name in structures:
                person.has_seen.add((name, label.digest))
                person.had_a_nodule |= name == "lung_nodule" and label.voxels > 0

    @rule(who=people, name=st.sampled_from(STRUCTURES), stroke=strokes, then_submit=st.booleans())
    def paint(self, who, name, stroke, then_submit):
        self.people[who % self.count].paint(name, stroke)
        if then_submit:
            self.submit(who)

    @rule(who=people, name=st.sampled_from(STRUCTURES), stroke=st.none() | strokes, then_submit=st.booleans())
    def erase(self, who, name, stroke, then_submit):
        if name in (person := self.people[who % self.count]).segments:
            person.erase(name, stroke)
        if then_submit:
            self.submit(who)

    @rule(who=people)
    def submit(self, who):
        person = self.people[who % self.count]
        before, last = self.labels_of(person.scan), self.site.labels.last_revision()
        reply = person.send()
        added = [revision for revision in self.site.labels.history() if revision.id > last]
        if reply.status_code != 200:
            is_ambiguous = person.name == "user-xyz" and "put your name in Client ID" in reply.text
            assert (added, reply.status_code) == ([], 400), reply.text
            assert is_ambiguous or not any(person.segments.values()), reply.text
            return
        reply, labels = reply.json(), person.flattened()
        seen = {name: Mask.of(labels == value) for value, name in enumerate(person.segments, 1)}
        assert {revision.structure: revision.kind for revision in added} == reply["recorded"]
        for revision in added:
            self.check_revision(person, revision, seen, before.get(revision.structure))
        self.check_what_is_seen(person, seen, reply)
        person.has_seen |= {(revision.structure, revision.digest) for revision in added}
        self.note_loaded(person, set(STRUCTURES) - set(reply.get("not_current", ())))
        person.had_a_nodule |= bool(seen["lung_nodule"])

    def check_revision(self, person, revision, seen, old):
        mask = self.acknowledged[revision.id] = self.site.labels.mask(revision)
        assert revision.fingerprint == FINGERPRINTS[person.scan]
        assert not seen.get(revision.structure, EMPTY) - mask
        if revision.kind == "absent":
            assert person.searched or person.had_a_nodule
            assert not seen["lung_nodule"]
        is_alone = person.name != "user-xyz" or self.count < 4
        if old and revision.in_force and is_alone and (revision.structure, old.digest) not in person.has_seen:
            # Without having seen a label, one can only add lesions to it, or replace a model's outline.
            assert old.source == "model" or not self.site.labels.mask(old) - mask

    def check_what_is_seen(self, person, seen, reply):
        stored = {name: self.site.labels.mask(label) for name, label in self.labels_of(person.scan).items()}
        anything = union([*seen.values(), *(mask for name, mask in stored.items() if name != "right_lung")])
        for name in seen.keys() | stored.keys():
            shown, label = seen.get(name, EMPTY), stored.get(name, EMPTY)
            if name in reply.get("not_current", ()):
                detail = next(line for line in reply["details"] if line.startswith(f"{name}: "))
                assert (name in reply["message"], "`saved`" in detail or "`ctlabel history" in detail) == (True, True)
            else:  # the label is all that is seen of it, and the rest of it is, or was, under another structure
                under_others = union([anything, *(m for m in self.acknowledged.values() if m.count < label.count)])
                assert not shown - label
                assert not label - under_others - self.ever_on_top

    ever_on_top = block((4, 6), (5, 7), (3, 5))  # the model's nodule, which may have been deleted before any submit

    @rule(scan=scans, name=st.sampled_from(STRUCTURES))
    def withdraw(self, scan, name):
        had = name in self.labels_of(scan)
        reply = self.client.delete("/datastore/label", params={"id": self.files[scan].stem, "structure": name})
        assert (reply.status_code == 200, name in self.labels_of(scan)) == (had, False)

    @rule(how=st.sampled_from(["swap", "renumber", "copy and delete"]))
    def rename(self, how):
        before, (first, second) = [self.labels_of(scan) for scan in range(2)], self.files
        spare = first.with_name(f"r{1 + max(int(path.stem[1:]) for path in self.files)}.nrrd")
        if how == "copy and delete":
            shutil.copy(first, spare)
            first.unlink()
            self.files = [spare, second]
        else:
            second.rename(spare)
            self.files = [first.rename(second), spare.rename(first) if how == "swap" else spare]
        self.site.studies.refresh()
        for path, labels in zip(self.files, before, strict=True):
            assert [r.id for r in self.site.labels.current(path.stem).values()] == [r.id for r in labels.values()]
        # A stated limit: two people without names cannot be told apart at all once one id has meant two scans on one
        # grid. test_submits.py has what can be caught of it. Here they open their scans again.
        for who in range(2, self.count) if self.count == 4 else ():
            self.open(who, self.people[who].scan, "server")

    @rule()
    def restart(self):
        self.client = with_fixed_models(self.folder / "studies", models="lung,lung_nodule,lung_nodule_click")
        for person in self.people:
            person.client = self.client

    @invariant()
    def acknowledged_revisions_stay_readable(self):
        history = {revision.id: revision for revision in self.site.labels.history()}
        assert {number: self.site.labels.mask(history[number]) for number in self.acknowledged} == self.acknowledged
        assert self.site.labels.stranded() == []


TestAnnotating = Annotating.TestCase
TestAnnotating.settings = settings(max_examples=30, stateful_step_count=30, phases=[Phase.generate])
