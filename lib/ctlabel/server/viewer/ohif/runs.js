// A set of voxels is its edges in the viewer's voxel order: start, stop, start, stop...

/** The voxels that are in one set and not in the other. */
export function difference(first, second) {
  const edges = [];
  for (const edge of Uint32Array.from(first.concat(second)).sort()) {
    if (edges.at(-1) === edge) edges.pop();
    else edges.push(edge);
  }
  return edges;
}

/** The set of these voxels, each of which is named once. */
export const edgesFrom = (voxels) =>
  difference(
    voxels,
    voxels.map((voxel) => voxel + 1),
  );
