// The left mouse button over a viewport, while one of the add-on's tools is chosen.
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const minus = (a, b) => a.map((part, axis) => part - b[axis]);

/** The voxels of a disc swept from one point to another, one voxel thick in the plane with this normal. */
export function strokeVoxels({ size, spacing, origin, direction }, from, to, normal, radius) {
  const axes = [0, 1, 2].map((axis) => direction.slice(3 * axis, 3 * axis + 3));
  const inGrid = (vector) => axes.map((axis) => dot(vector, axis));
  const [start, path, facing] = [inGrid(minus(from, origin)), inGrid(minus(to, from)), inGrid(normal)];
  const halfThickness = Math.max(...facing.map((part, axis) => Math.abs(part) * spacing[axis])) / 2;
  const [low, high] = [Math.min, Math.max].map((extreme, side) =>
    start.map((part, axis) => {
      const reach = (side ? 1 : -1) * (radius * Math.sqrt(Math.max(1 - facing[axis] ** 2, 0)) + spacing[axis]);
      return Math.min(
        Math.max(Math.round((extreme(part, part + path[axis]) + reach) / spacing[axis]), 0),
        size[axis] - 1,
      );
    }),
  );
  const voxels = [];
  for (let k = low[2]; k <= high[2]; k++) {
    for (let j = low[1]; j <= high[1]; j++) {
      for (let i = low[0]; i <= high[0]; i++) {
        const offset = minus([i * spacing[0], j * spacing[1], k * spacing[2]], start);
        const depth = dot(offset, facing);
        const along = Math.min(Math.max(dot(offset, path) / (dot(path, path) || 1), 0), 1);
        const aside = offset.map((part, axis) => part - along * path[axis] - depth * facing[axis]);
        const inPlane = depth >= -halfThickness - 1e-4 && depth < halfThickness - 1e-4;
        if (inPlane && dot(aside, aside) <= radius ** 2) voxels.push((k * size[1] + j) * size[0] + i);
      }
    }
  }
  return voxels;
}

export function followPointer(workspace) {
  const ring = Object.assign(document.createElement('div'), { className: 'ctlabel-ring', hidden: true });
  document.body.append(ring);
  let stroke = null;

  // Until a viewport is active, the frame around it takes the mouse events in place of its canvas.
  const under = ({ target, clientX, clientY }) => {
    const isOver = (viewport) => {
      const { left, right, top, bottom } = viewport.element.getBoundingClientRect();
      const within = clientX > left && clientX < right && clientY > top && clientY < bottom;
      return within && (target === viewport.getCanvas() || target.contains?.(viewport.element));
    };
    return workspace.tool && workspace.labels ? workspace.viewer.viewports().find(isOver) : null;
  };
  const worldAt = (viewport, event, right = 0) => {
    const { left, top } = viewport.getCanvas().getBoundingClientRect();
    return [...viewport.canvasToWorld([event.clientX - left + right, event.clientY - top])];
  };
  const extend = (event) => {
    const { viewport, labels, step, from } = stroke;
    stroke.from = worldAt(viewport, event);
    const voxels = strokeVoxels(
      labels.view,
      from,
      stroke.from,
      viewport.getCamera().viewPlaneNormal,
      workspace.brushMm / 2,
    );
    labels.paint(step, workspace.active, voxels, workspace.tool === 'brush');
  };

  // Listening at the window, and first, keeps OHIF's own left-button tool from acting too.
  window.addEventListener(
    'mousedown',
    (event) => {
      const viewport = event.button === 0 && under(event);
      if (!viewport) return;
      event.stopPropagation();
      if (workspace.busy) return;
      if (workspace.tool === 'click') {
        workspace.click(worldAt(viewport, event), event.shiftKey);
      } else {
        stroke = {
          viewport,
          labels: workspace.labels,
          step: workspace.labels.beginStep(),
          from: worldAt(viewport, event),
        };
        extend(event);
      }
    },
    true,
  );
  window.addEventListener('dblclick', (event) => under(event) && event.stopPropagation(), true);
  window.addEventListener(
    'mousemove',
    (event) => {
      if (stroke) extend(event);
      const viewport = stroke?.viewport ?? under(event);
      ring.hidden = !viewport || workspace.tool === 'click';
      if (ring.hidden) return;
      const pixels = workspace.brushMm / Math.hypot(...minus(worldAt(viewport, event, 1), worldAt(viewport, event)));
      Object.assign(ring.style, {
        left: `${event.clientX}px`,
        top: `${event.clientY}px`,
        width: `${pixels}px`,
        height: `${pixels}px`,
      });
    },
    true,
  );
  window.addEventListener(
    'mouseup',
    () => {
      if (stroke) workspace.changed();
      stroke = null;
    },
    true,
  );
  window.addEventListener(
    'keydown',
    (event) => {
      const isUndo = (event.ctrlKey || event.metaKey) && event.key === 'z' && !event.target.matches('input[type=text]');
      if (isUndo && workspace.labels && !stroke) workspace.undo();
    },
    true,
  );
}
