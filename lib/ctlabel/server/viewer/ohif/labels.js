// One series' segments, which may overlap, with undo and redo.
import { difference, edgesFrom } from './runs.js';

// What a step changes besides voxels. By structure: `touched` has the step that last changed it, `byHand` whether that
// was more than a model's run, `absent` whether it is marked "none", and `prompts` its series of prompts.
const NO_FACTS = { touched: {}, byHand: {}, absent: {}, prompts: {}, results: {} };

export class Labels {
  /** `tab` names the opening on the server. `onChange` is told which voxels to draw again. */
  constructor(view, tab, onChange) {
    Object.assign(this, { view, tab, onChange, size: view.size[0] * view.size[1] * view.size[2] });
    this.structures = []; // in drawing order
    this.planes = []; // one bit for each structure, eight to an array
    this.shownBits = [];
    this.extents = []; // for each structure, a range outside which it has no voxel
    this.steps = [];
    this.undone = [];
    this.facts = NO_FACTS;
    this.submitted = {};
    this.history = [];
    this.loaded = {}; // by structure, the revision that is on the screen, which a verdict is about
    this.locked = new Set();
    this.stepsMade = 0;
  }

  /** Takes in a structure unless it is known, and returns its number. */
  add(structure) {
    if (this.numberOf(structure.name) >= 0) return this.numberOf(structure.name);
    if (this.structures.length === 255) throw new Error('This viewer shows 255 segments at most; use Slicer.');
    if (this.structures.length % 8 === 0) {
      this.planes.push(new Uint8Array(this.size));
      this.shownBits.push(255);
    }
    this.extents.push([this.size, 0]);
    return this.structures.push(structure) - 1;
  }

  numberOf(name) {
    return this.structures.findIndex((structure) => structure.name === name);
  }

  has(number, voxel) {
    return (this.planes[number >> 3][voxel] & (1 << (number & 7))) !== 0;
  }

  /** 1 + the number of the last shown structure that holds the voxel; 0 if none does. */
  topAt(voxel) {
    for (let plane = this.planes.length - 1; plane >= 0; plane--) {
      const bits = this.planes[plane][voxel] & this.shownBits[plane];
      if (bits) return 8 * plane + 32 - Math.clz32(bits);
    }
    return 0;
  }

  isHidden(number) {
    return !(this.shownBits[number >> 3] & (1 << (number & 7)));
  }

  toggleHidden(number) {
    this.shownBits[number >> 3] ^= 1 << (number & 7);
    this.onChange(this, this.edgesOf(number));
  }

  edgesOf(number) {
    const [plane, bit, [start, stop], edges] = [this.planes[number >> 3], 1 << (number & 7), this.extents[number], []];
    for (let voxel = start, previous = 0; voxel < stop; voxel++) {
      const inside = plane[voxel] & bit;
      if (inside !== previous) edges.push(voxel);
      previous = inside;
    }
    return edges.length % 2 ? [...edges, stop] : edges;
  }

  /** The current revision of a structure, if it has one. */
  revisionOf(name) {
    return this.history.findLast((revision) => revision.structure === name && revision.is_current);
  }

  /** Notes that these structures are shown as their current revisions. */
  noteLoaded(names) {
    for (const name of names) {
      if (this.revisionOf(name)) this.loaded[name] = this.revisionOf(name).id;
      else delete this.loaded[name];
    }
  }

  /** Sets a segment without a step of the annotator's, and returns the voxels that this toggled. */
  load(name, edges) {
    const number = this.numberOf(name);
    const toggled = difference(this.edgesOf(number), edges);
    this.toggle(number, toggled);
    return toggled;
  }

  /** Takes in a segment as the server now has it. Earlier steps no longer apply to it. */
  reset(name, edges) {
    this.load(name, edges);
    const forget = (facts) =>
      Object.fromEntries(Object.entries(facts).map(([kind, { [name]: _, ...others }]) => [kind, others]));
    for (const step of [...this.steps, ...this.undone]) {
      step.changes = step.changes.filter(([number]) => number !== this.numberOf(name));
      step.facts = forget(step.facts);
    }
    this.facts = forget(this.facts);
    delete this.submitted[name];
  }

  beginStep() {
    this.undone = [];
    this.stepsMade++;
    this.steps.push({ changes: [], facts: this.facts });
  }

  /** Drops the last step if it changed nothing. */
  endStep() {
    if (this.steps.at(-1)?.facts === this.facts) this.steps.pop();
  }

  /** Sets a fact as part of the step that has begun. */
  note(kind, name, value) {
    this.facts = { ...this.facts, [kind]: { ...this.facts[kind], [name]: value } };
  }

  /** Toggles voxels as part of the step that has begun. Earlier prompts are then settled, and are not drawn anew. */
  record(number, edges, { byHand = true } = {}) {
    const { name } = this.structures[number];
    const series = this.facts.prompts[name];
    this.steps.at(-1).changes.push([number, edges]);
    this.toggle(number, edges);
    this.note('touched', name, this.stepsMade);
    this.note('byHand', name, byHand);
    this.note('absent', name, false);
    if (series) this.note('prompts', name, byHand ? { settled: joined(series.settled, series.prompts) } : undefined);
  }

  replace(number, edges, how) {
    this.record(number, difference(this.edgesOf(number), edges), how);
  }

  /**
   * Adds or erases voxels. An organ takes them from another, unless that one is locked or submitted: then it stops.
   * Returns the names of those that it stopped at.
   */
  paint(number, voxels, inside) {
    const stoppedAt = [];
    voxels = voxels.filter((voxel) => this.has(number, voxel) !== inside);
    const rivals = (inside ? this.structures[number].excludes : []).filter((name) => this.numberOf(name) >= 0);
    for (const name of rivals.filter((name) => this.isGuarded(name))) {
      const other = this.numberOf(name);
      const free = voxels.filter((voxel) => !this.has(other, voxel));
      if (free.length < voxels.length) stoppedAt.push(name);
      voxels = free;
    }
    for (const other of rivals.map((name) => this.numberOf(name))) {
      const taken = voxels.filter((voxel) => this.has(other, voxel));
      if (taken.length) this.record(other, edgesFrom(taken));
    }
    if (voxels.length) this.record(number, edgesFrom(voxels));
    return stoppedAt;
  }

  isGuarded(name) {
    const isSubmitted = this.revisionOf(name) && !this.unsaved().includes(name);
    return this.locked.has(name) || Boolean(isSubmitted && this.yielding !== name);
  }

  undo() {
    this.shift(this.steps, this.undone);
  }

  redo() {
    this.shift(this.undone, this.steps);
  }

  shift(from, to) {
    const step = from.pop();
    if (!step) return;
    for (const [number, edges] of step.changes) this.toggle(number, edges);
    to.push({ changes: step.changes, facts: this.facts });
    this.facts = step.facts;
  }

  /** The names of the structures that differ from what was loaded or last submitted. No others are sent. */
  unsaved() {
    return this.structures.map(({ name }) => name).filter((name) => this.facts.touched[name] !== this.submitted[name]);
  }

  isUnsaved() {
    return this.unsaved().length > 0;
  }

  /** What a submit sends. */
  work() {
    const names = this.unsaved();
    const segments = Object.fromEntries(names.map((name) => [name, this.edgesOf(this.numberOf(name))]));
    return { segments, absent: names.filter((name) => this.facts.absent[name]) };
  }

  markSubmitted() {
    this.submitted = { ...this.facts.touched };
    this.yielding = null;
  }

  toggle(number, edges) {
    const [plane, bit, extent] = [this.planes[number >> 3], 1 << (number & 7), this.extents[number]];
    for (let run = 0; run < edges.length; run += 2) {
      for (let voxel = edges[run]; voxel < edges[run + 1]; voxel++) plane[voxel] ^= bit;
    }
    if (!edges.length) return;
    this.extents[number] = [Math.min(extent[0], edges[0]), Math.max(extent[1], edges.at(-1))];
    this.structures[number].version = (this.structures[number].version ?? 0) + 1;
    this.onChange(this, edges);
  }
}

/** Two sets of prompts as one, with the latest hundred of each kind, which is what the server takes. */
export function joined(first = {}, second = {}) {
  const both = (kind) => [...(first[kind] ?? []), ...(second[kind] ?? [])].slice(-100);
  return { inside: both('inside'), outside: both('outside'), boxes: both('boxes') };
}
