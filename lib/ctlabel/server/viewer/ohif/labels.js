// One series' segments, which may overlap, with undo. A set of voxels is its edges: start, stop, start, stop...

const NO_CLICKS = { foreground: [], background: [] };

/** The voxels that are in one set and not in the other. */
export function difference(first, second) {
  const edges = [];
  for (const edge of Uint32Array.from(first.concat(second)).sort()) {
    if (edges.at(-1) === edge) edges.pop();
    else edges.push(edge);
  }
  return edges;
}

export class Labels {
  /** `structures` are in drawing order. `onChange` is told which voxels to draw again. */
  constructor(view, structures, onChange) {
    this.view = view;
    this.structures = structures;
    this.onChange = onChange;
    this.size = view.size[0] * view.size[1] * view.size[2];
    // One bit for each structure, eight to an array.
    this.planes = Array.from({ length: Math.ceil(structures.length / 8) }, () => new Uint8Array(this.size));
    this.steps = []; // each maps a structure's number to the voxels that the step toggled
    this.stepsSubmitted = 0;
    this.undoneSinceSubmit = new Set();
    this.results = {};
    this.clicks = NO_CLICKS;
  }

  numberOf(name) {
    const number = this.structures.findIndex((structure) => structure.name === name);
    if (number < 0) throw new Error(`${name} is new on the server. Submit your work and reload the page.`);
    return number;
  }

  has(number, voxel) {
    return (this.planes[number >> 3][voxel] & (1 << (number & 7))) !== 0;
  }

  /** 1 + the number of the last structure that holds the voxel; 0 if none does. */
  topAt(voxel) {
    for (let plane = this.planes.length - 1; plane >= 0; plane--) {
      if (this.planes[plane][voxel]) return 8 * plane + 32 - Math.clz32(this.planes[plane][voxel]);
    }
    return 0;
  }

  edgesOf(number) {
    const [plane, bit, edges] = [this.planes[number >> 3], 1 << (number & 7), []];
    for (let voxel = 0, previous = 0; voxel < this.size; voxel++) {
      const inside = plane[voxel] & bit;
      if (inside !== previous) edges.push(voxel);
      previous = inside;
    }
    return edges.length % 2 ? [...edges, this.size] : edges;
  }

  /** Saved work, which is no step of the annotator's. */
  load(segments) {
    for (const [name, edges] of Object.entries(segments)) this.toggle(this.numberOf(name), edges);
  }

  /** A model's result takes the place of its structures, and leaves the others. */
  replace(segments) {
    const step = this.beginStep();
    for (const [name, edges] of Object.entries(segments)) {
      const number = this.numberOf(name);
      this.record(step, number, difference(this.edgesOf(number), edges));
    }
  }

  /** Painting an organ takes the voxels from any other organ; erasing touches no other structure. */
  paint(step, number, voxels, inside) {
    this.record(step, number, edgesFrom(voxels.filter((voxel) => this.has(number, voxel) !== inside)));
    for (const other of inside ? this.structures[number].excludes.map((name) => this.numberOf(name)) : []) {
      const taken = voxels.filter((voxel) => this.has(other, voxel));
      if (taken.length) this.record(step, other, edgesFrom(taken));
    }
  }

  /** Earlier clicks are forgotten, or the next one would outline their lesions again and undo this step. */
  beginStep() {
    this.clicks = NO_CLICKS;
    this.steps.push([]);
    return this.steps.at(-1);
  }

  undo() {
    this.clicks = NO_CLICKS;
    for (const [number, edges] of this.steps.pop() ?? []) {
      this.toggle(number, edges);
      if (this.steps.length < this.stepsSubmitted) this.undoneSinceSubmit.add(number);
    }
    this.stepsSubmitted = Math.min(this.stepsSubmitted, this.steps.length);
  }

  /** The structures that a model was run on or a brush touched since the last submit. No others are sent. */
  unsaved() {
    const touched = this.steps.slice(this.stepsSubmitted).flatMap((step) => step.map(([number]) => number));
    return [...new Set([...touched, ...this.undoneSinceSubmit])].sort((a, b) => a - b);
  }

  isUnsaved() {
    return this.unsaved().length > 0;
  }

  markSubmitted() {
    this.stepsSubmitted = this.steps.length;
    this.undoneSinceSubmit.clear();
  }

  record(step, number, edges) {
    step.push([number, edges]);
    this.toggle(number, edges);
  }

  toggle(number, edges) {
    const [plane, bit] = [this.planes[number >> 3], 1 << (number & 7)];
    for (let run = 0; run < edges.length; run += 2) {
      for (let voxel = edges[run]; voxel < edges[run + 1]; voxel++) plane[voxel] ^= bit;
    }
    if (edges.length) this.onChange(this, edges);
  }
}

const edgesFrom = (voxels) => voxels.flatMap((voxel) => [voxel, voxel + 1]);
