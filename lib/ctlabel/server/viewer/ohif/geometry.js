// Which voxels a gesture covers. Points are in LPS mm, and `view` is the viewer's grid.
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const minus = (a, b) => a.map((part, axis) => part - b[axis]);

const inGrid = ({ direction }, vector) => [0, 1, 2].map((axis) => dot(vector, direction.slice(3 * axis, 3 * axis + 3)));
const placeOf = (view, point) => inGrid(view, minus(point, view.origin));

/** The nearest [i, j, k], which may lie outside the scan. */
export const indexOf = (view, point) => placeOf(view, point).map((part, axis) => Math.round(part / view.spacing[axis]));

/** The voxel at a point, or undefined outside the scan. */
export function voxelAt(view, point) {
  const [index, [width, height]] = [indexOf(view, point), view.size];
  if (index.every((n, axis) => n >= 0 && n < view.size[axis])) return (index[2] * height + index[1]) * width + index[0];
}

/** The grid's axis that a view looks along. */
export function axisOf(view, normal) {
  const axis = inGrid(view, normal).findIndex((part) => Math.abs(part) > 0.9);
  if (axis < 0) throw new Error('This tool works in the three main planes; reset the view first.');
  return axis;
}

/** The voxels within `reach` of the points' box that pass `test`. With a `facing`, only those of that one slice. */
function voxelsNear({ size, spacing }, places, reach, facing, test) {
  const halfThickness = facing && Math.max(...facing.map((part, axis) => Math.abs(part) * spacing[axis])) / 2;
  const [low, high] = [Math.min, Math.max].map((extreme, side) =>
    size.map((count, axis) => {
      const margin = reach * Math.sqrt(Math.max(1 - (facing?.[axis] ?? 0) ** 2, 0)) + spacing[axis];
      const end = extreme(...places.map((place) => place[axis])) + (side ? margin : -margin);
      return Math.min(Math.max(Math.round(end / spacing[axis]), 0), count - 1);
    }),
  );
  const [voxels, level] = [[], facing && dot(places[0], facing)];
  for (let k = low[2]; k <= high[2]; k++) {
    for (let j = low[1]; j <= high[1]; j++) {
      for (let i = low[0]; i <= high[0]; i++) {
        const place = [i * spacing[0], j * spacing[1], k * spacing[2]];
        const depth = facing ? dot(place, facing) - level : 0;
        const inSlice = !facing || (depth >= -halfThickness - 1e-4 && depth < halfThickness - 1e-4);
        if (inSlice && test(place, depth)) voxels.push((k * size[1] + j) * size[0] + i);
      }
    }
  }
  return voxels;
}

/** The voxels of a disc swept from one point to another in the plane with this normal; with no normal, of a ball. */
export function strokeVoxels(view, from, to, normal, radius) {
  const [start, end] = [placeOf(view, from), placeOf(view, to)];
  const path = minus(end, start);
  return voxelsNear(view, [start, end], radius, normal && inGrid(view, normal), (place, depth) => {
    const offset = minus(place, start);
    const along = Math.min(Math.max(dot(offset, path) / (dot(path, path) || 1), 0), 1);
    const aside = offset.map((part, axis) => part - along * path[axis]);
    return dot(aside, aside) - depth ** 2 <= radius ** 2;
  });
}

/** The voxels under a thin line through the points. */
export function lineVoxels(view, points) {
  const voxels = points.flatMap((to, n) => {
    const path = minus(to, points[Math.max(n - 1, 0)]);
    const count = Math.ceil((2 * Math.hypot(...path)) / Math.min(...view.spacing));
    const at = (step) => to.map((part, axis) => part - (path[axis] * step) / (count || 1));
    return Array.from({ length: count + 1 }, (_, step) => voxelAt(view, at(step)));
  });
  return [...new Set(voxels)].filter((voxel) => voxel !== undefined);
}

/** The voxels inside a closed outline in the plane with this normal. */
export function lassoVoxels(view, points, normal) {
  const [places, facing] = [points.map((point) => placeOf(view, point)), inGrid(view, normal)];
  const [u, v] = [0, 1, 2].sort((a, b) => Math.abs(facing[a]) - Math.abs(facing[b]));
  return voxelsNear(view, places, 0, facing, (place) => {
    let inside = false;
    for (let n = 0, a = places.at(-1); n < places.length; a = places[n++]) {
      const b = places[n];
      const crosses = a[v] > place[v] !== b[v] > place[v];
      if (crosses && place[u] < a[u] + ((b[u] - a[u]) * (place[v] - a[v])) / (b[v] - a[v])) inside = !inside;
    }
    return inside;
  });
}

/** The runs of a segment, as edges, that hang together with a voxel. Voxels that share a corner belong together. */
export function islandAt({ size: [width, height] }, edges, voxel) {
  const rows = new Map();
  for (let run = 0; run < edges.length; run += 2) {
    for (let start = edges[run]; start < edges[run + 1];) {
      const row = Math.floor(start / width);
      const stop = Math.min(edges[run + 1], (row + 1) * width);
      if (!rows.has(row)) rows.set(row, []);
      rows.get(row).push({ row, start: start - row * width, stop: stop - row * width });
      start = stop;
    }
  }
  const column = voxel % width;
  const found = new Set(rows.get(Math.floor(voxel / width))?.filter((run) => run.start <= column && column < run.stop));
  for (const run of found) {
    const j = run.row % height;
    for (const up of [-height, 0, height]) {
      for (const aside of [-1, 0, 1].filter((step) => j + step >= 0 && j + step < height)) {
        for (const other of rows.get(run.row + up + aside) ?? []) {
          if (other.start <= run.stop && run.start <= other.stop) found.add(other);
        }
      }
    }
  }
  return [...found].flatMap(({ row, start, stop }) => [row * width + start, row * width + stop]);
}
