// The chosen segment and tool, and what each tool does to the segment.
import { axisOf, indexOf, islandAt, lassoVoxels, lineVoxels, strokeVoxels, voxelAt } from './geometry.js';
import { joined } from './labels.js';
import { difference, edgesFrom } from './runs.js';
import { ask, send } from './server.js';
import { spoken } from './words.js';

// Level and width, and the values that the threshold brush starts with.
export const WINDOWS = {
  lung: { level: -550, width: 1500, range: [-1024, -400] },
  'soft tissue': { level: 40, width: 400, range: [-20, 300] },
  liver: { level: 80, width: 200, range: [20, 250] },
  vessel: { level: 200, width: 700, range: [150, 800] },
  bone: { level: 400, width: 1800, range: [150, 3071] },
};
export const MAX_BRUSH_MM = 40;
const MAX_OPEN_PROMPTS = 30; // after so many the segment is taken as it stands, so that answers stay quick

export class Editor {
  constructor(workspace) {
    Object.assign(this, { workspace, tool: null, brushMm: 8, isBall: false, usesRange: false, range: [-20, 300] });
    this.reset();
  }

  reset() {
    Object.assign(this, { active: -1, added: new Set(), firstSide: null, window: 'lung' });
  }

  get labels() {
    return this.workspace.labels;
  }

  get structure() {
    return this.labels?.structures[this.active];
  }

  set(change) {
    Object.assign(this, change);
    this.workspace.changed();
  }

  chooseTool(tool) {
    this.set({ tool: this.tool === tool ? null : tool, firstSide: null });
  }

  chooseSegment(number) {
    const structure = this.labels.structures[number];
    if (number !== this.active) this.setWindow(structure.chosenWindow ?? structure.window);
    this.added.add(structure.name);
    this.set({ active: number, firstSide: null });
  }

  /** A window that the annotator chooses stays with the chosen segment. */
  chooseWindow(name) {
    if (this.structure) this.structure.chosenWindow = name;
    this.setWindow(name);
    this.workspace.changed();
  }

  setWindow(name) {
    if (name !== this.window) this.range = [...WINDOWS[name].range];
    this.window = name;
    this.workspace.viewer.setWindow(WINDOWS[name]);
  }

  addSegment(name) {
    return this.workspace.act('Adding the segment', async () => {
      const [number] = this.workspace.takeIn([await ask('POST', '/viewer/structure', { name })]);
      this.chooseSegment(number);
    });
  }

  /** Throws the reason why a segment cannot be changed now, if there is one. */
  check(number = this.active) {
    const structure = this.labels?.structures[number];
    if (!structure) throw new Error('Choose or add a segment first.');
    if (this.workspace.viewed)
      throw new Error('You are looking at an earlier revision or a difference; close it first.');
    if (this.labels.locked.has(structure.name)) throw new Error(`${spoken(structure.name)} is locked.`);
    if (this.labels.isHidden(number)) throw new Error(`${spoken(structure.name)} is hidden; show it to change it.`);
  }

  /** Makes one step of a change that needs no server. */
  step(change, number = this.active) {
    return this.workspace.attempt(() => {
      this.check(number);
      this.labels.beginStep();
      try {
        return change();
      } finally {
        this.labels.endStep();
      }
    });
  }

  /** Paints from one point to the next, within a step that has begun. */
  brush(from, to, normal, isErasing) {
    const [low, high] = this.range;
    const inRange = (voxel) => {
      const hu = this.workspace.viewer.valueAt(voxel);
      return hu >= low && hu <= high;
    };
    const voxels = strokeVoxels(this.labels.view, from, to, this.isBall ? null : normal, this.brushMm / 2);
    return this.paint(this.usesRange ? voxels.filter(inRange) : voxels, !isErasing);
  }

  paint(voxels, inside) {
    const [name] = this.labels.paint(this.active, voxels, inside);
    if (!name) return null;
    if (this.labels.locked.has(name))
      return { kind: 'warning', lines: [`It stopped at ${spoken(name)}, which is locked.`] };
    const allow = () => this.workspace.attempt(() => void (this.labels.yielding = name));
    const lines = [`It stopped at ${spoken(name)}, which is already submitted.`];
    return { kind: 'warning', lines, choice: [`Let it take from ${spoken(name)}`, allow] };
  }

  lasso(points, normal, isCutting) {
    return this.step(() => this.paint(lassoVoxels(this.labels.view, points, normal), !isCutting));
  }

  removeIsland(voxel, number = this.active) {
    return this.step(() => {
      const island = islandAt(this.labels.view, this.labels.edgesOf(number), voxel);
      if (!island.length) throw new Error(`There is no ${spoken(this.labels.structures[number].name)} at that place.`);
      this.labels.record(number, difference(island, []));
    }, number);
  }

  removeIslandAt(point) {
    return this.removeIsland(voxelAt(this.labels.view, point));
  }

  clear() {
    return this.step(() => this.labels.replace(this.active, []));
  }

  markNone(number = this.active) {
    return this.step(() => {
      this.labels.replace(number, []);
      this.labels.note('absent', this.labels.structures[number].name, true);
    }, number);
  }

  fillBetweenSlices() {
    const { labels, active, workspace } = this;
    return workspace.act('Filling between slices', async () => {
      this.check();
      const axis = axisOf(labels.view, this.lastNormal ?? [0, 0, 1]);
      const content = { structure: this.structure.name, previous: labels.edgesOf(active), axis };
      const { edges } = await send(labels, '/viewer/fill', content);
      labels.beginStep();
      labels.replace(active, edges);
    });
  }

  /** A click is a point, and a drag a scribble. */
  promptStroke(points, isOutside) {
    return this.prompt(() => {
      const voxels = lineVoxels(this.labels.view, points);
      if (!voxels.length) throw new Error('That is outside the scan.');
      return { [isOutside ? 'outside' : 'inside']: [edgesFrom(voxels)] };
    });
  }

  promptBox(from, to, normal) {
    return this.prompt(() => ({ boxes: [this.boxIn(from, to, normal).corners.flat()] }));
  }

  /** A box in 3D takes two drags: its face in one view, and then its depth in another. */
  promptSolid(from, to, normal) {
    return this.workspace.attempt(() => {
      const [first, second] = [this.firstSide, this.boxIn(from, to, normal)];
      this.firstSide = first && first.axis !== second.axis ? null : second;
      if (this.firstSide) return { kind: 'done', lines: ['Now drag across its whole depth in another view.'] };
      for (const end of [0, 1]) first.corners[end][first.axis] = second.corners[end][first.axis];
      this.prompt(() => ({ boxes: [first.corners.flat()] }));
    });
  }

  boxIn(from, to, normal) {
    const { view } = this.labels;
    const [axis, corners] = [axisOf(view, normal), [indexOf(view, from), indexOf(view, to)]];
    corners[1][axis] = corners[0][axis];
    if (corners[0].filter((n, along) => n !== corners[1][along]).length < 2) throw new Error('Drag to draw a box.');
    return { axis, corners };
  }

  /** Each request holds all prompts since the segment was last changed in another way, and the segment as it was. */
  prompt(next) {
    const { labels, active, workspace } = this;
    return workspace.act('Following the prompt', async () => {
      this.check();
      const { name } = this.structure;
      const sofar = labels.facts.prompts[name] ?? {};
      const isFull = Object.values(sofar.prompts ?? {}).flat().length >= MAX_OPEN_PROMPTS;
      const {
        previous = labels.edgesOf(active),
        prompts,
        settled,
      } = isFull ? { settled: joined(sofar.settled, sofar.prompts) } : sofar;
      const series = { previous, prompts: joined(prompts, next()), settled };
      const { edges, result } = await send(labels, '/viewer/prompt', { structure: name, ...series });
      labels.beginStep();
      labels.replace(active, edges);
      labels.note('prompts', name, series);
      labels.note('results', result.model, result);
      return result.notes.length ? { kind: 'warning', lines: result.notes } : null;
    });
  }
}
