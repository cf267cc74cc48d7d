// The left mouse button over a viewport, while one of the add-on's tools is chosen.
import { minus } from './geometry.js';
import { TOOLS } from './tools.js';

const DRAG_PIXELS = 4;

export function followPointer(workspace) {
  const { editor, viewer } = workspace;
  const ring = Object.assign(document.createElement('div'), { className: 'ctlabel-ring', hidden: true });
  const [sheet, trace] = ['svg', 'polyline'].map((tag) => document.createElementNS('http://www.w3.org/2000/svg', tag));
  sheet.classList.add('ctlabel-trace');
  sheet.append(trace);
  document.body.append(ring, sheet);
  // Listening at the window, and first, keeps OHIF's own left-button tool from acting too.
  const listen = (kind, act) => window.addEventListener(kind, act, true);

  // Until a viewport is active, the frame around it takes the mouse events in place of its canvas.
  const under = ({ target, clientX, clientY }) => {
    const isOver = (viewport) => {
      const { left, right, top, bottom } = viewport.element.getBoundingClientRect();
      const within = clientX > left && clientX < right && clientY > top && clientY < bottom;
      return within && (target === viewport.getCanvas() || target.contains?.(viewport.element));
    };
    return editor.tool && workspace.labels ? viewer.viewports().find(isOver) : null;
  };
  const worldAt = (viewport, event, right = 0) => {
    const { left, top } = viewport.getCanvas().getBoundingClientRect();
    return [...viewport.canvasToWorld([event.clientX - left + right, event.clientY - top])];
  };

  function extend(event) {
    const { tool, viewport, normal, points, pixels, withShift } = editor.gesture;
    points.push(worldAt(viewport, event));
    pixels.push([event.clientX, event.clientY]);
    if (TOOLS[tool].isBrush) {
      const notice = editor.brush(points.at(-2) ?? points[0], points.at(-1), normal, tool === 'eraser' || withShift);
      workspace.notice = notice ?? workspace.notice;
      return;
    }
    const [[left, top], [right, bottom]] = [pixels[0], pixels.at(-1)];
    const corners = [pixels[0], [right, top], pixels.at(-1), [left, bottom], pixels[0]];
    const shape = { box: corners, solid: corners, lasso: [...pixels, pixels[0]] }[tool] ?? pixels;
    trace.setAttribute('points', shape.join(' '));
    trace.classList.toggle('removing', withShift);
  }

  function finish({ tool, normal, points, pixels, withShift }) {
    const isDrag = pixels.some(([x, y]) => Math.hypot(x - pixels[0][0], y - pixels[0][1]) > DRAG_PIXELS);
    if (tool === 'point') return editor.promptStroke(isDrag ? points : points.slice(0, 1), withShift);
    if (tool === 'box') return editor.promptBox(points[0], points.at(-1), normal);
    if (tool === 'solid') return editor.promptSolid(points[0], points.at(-1), normal);
    if (tool === 'lasso') return editor.lasso(points, normal, withShift);
    if (tool === 'island') return editor.removeIslandAt(points[0]);
    workspace.labels.endStep();
    return workspace.changed();
  }

  listen('mousedown', (event) => {
    const viewport = event.button === 0 && under(event);
    if (!viewport) return;
    event.stopPropagation();
    event.preventDefault();
    document.activeElement?.blur(); // so that keys choose tools, and are not typed into a field
    if (!workspace.attempt(() => editor.check())) return;
    const normal = (editor.lastNormal = [...viewport.getCamera().viewPlaneNormal]);
    editor.gesture = { tool: editor.tool, viewport, normal, points: [], pixels: [], withShift: event.shiftKey };
    if (TOOLS[editor.tool].isBrush) workspace.labels.beginStep();
    extend(event);
  });
  listen('dblclick', (event) => under(event) && event.stopPropagation());
  listen('mousemove', (event) => {
    if (editor.gesture) extend(event);
    const viewport = editor.gesture?.viewport ?? under(event);
    ring.hidden = !viewport || !TOOLS[editor.tool]?.isBrush;
    if (ring.hidden) return;
    const side = `${editor.brushMm / Math.hypot(...minus(worldAt(viewport, event, 1), worldAt(viewport, event)))}px`;
    Object.assign(ring.style, { left: `${event.clientX}px`, top: `${event.clientY}px`, width: side, height: side });
  });
  listen('mouseup', async () => {
    const { gesture } = editor;
    editor.gesture = null;
    if (!gesture) return;
    await finish(gesture); // a prompt stays in sight until it is answered
    if (!editor.gesture) trace.removeAttribute('points');
  });
}
