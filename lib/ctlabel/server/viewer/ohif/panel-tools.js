// The panel's tools for the chosen segment.
import { MAX_BRUSH_MM, WINDOWS } from './editor.js';
import { button, element, keyed, labelled, row, section } from './elements.js';
import { TOOLS } from './tools.js';

export function toolBox(workspace) {
  const { editor } = workspace;
  const tools = Object.entries(TOOLS).map(([tool, { text, key }]) => [
    tool,
    button(keyed(text, key), () => editor.chooseTool(tool)),
  ]);
  const command = (text, title, onclick) => Object.assign(button(text, onclick), { title });
  const fill = command(keyed('Fill gaps', 'f'), 'Fill between the slices that you have drawn', () =>
    editor.fillBetweenSlices(),
  );
  const clear = command('Clear', 'Empty the chosen segment', () => editor.clear());
  const none = command('None', 'Record that the patient has no such lesion', () => editor.markNone());
  const undo = button(keyed('Undo', 'Ctrl Z'), () => workspace.undo());
  const redo = button(keyed('Redo', 'Ctrl Y'), () => workspace.redo());
  const hint = element('p', { className: 'hint' });

  const size = element('input', {
    type: 'range',
    min: 1,
    max: MAX_BRUSH_MM,
    oninput: () => editor.set({ brushMm: +size.value }),
  });
  const sizeRow = labelled('', size);
  const ball = button(keyed('3D', 's'), () => editor.set({ isBall: !editor.isBall }));
  const threshold = button(keyed('Threshold', 't'), () => editor.set({ usesRange: !editor.usesRange }));
  const limits = ['Lowest HU', 'Highest HU'].map((ariaLabel, end) =>
    element('input', {
      type: 'number',
      ariaLabel,
      step: 10,
      onchange: ({ target }) => target.value && (editor.range[end] = +target.value),
    }),
  );
  const range = row(element('span', {}, 'From'), limits[0], 'to', limits[1], 'HU');
  const brush = element('div', {}, sizeRow, row(ball, threshold), range);

  const windows = element(
    'select',
    { ariaLabel: 'Window' },
    ...Object.keys(WINDOWS).map((name) => element('option', {}, name)),
  );
  windows.onchange = () => editor.chooseWindow(windows.value);
  const opacity = element('input', {
    type: 'range',
    ariaLabel: 'Opacity',
    title: 'Opacity',
    min: 0,
    max: 0.8,
    step: 0.05,
    value: workspace.opacity,
  });
  opacity.oninput = () => workspace.viewer.setOpacity((workspace.opacity = +opacity.value));

  const update = () => {
    const { labels, busy, info } = workspace;
    for (const [name, control] of tools) {
      const disabled = !labels || Boolean(TOOLS[name].isPrompt && !info.models.prompt);
      Object.assign(control, { ariaPressed: String(name === editor.tool), disabled });
    }
    fill.disabled = clear.disabled = Boolean(busy) || !editor.structure;
    none.disabled = clear.disabled || !editor.structure.is_lesion;
    undo.disabled = Boolean(busy) || !labels?.steps.length;
    redo.disabled = Boolean(busy) || !labels?.undone.length;
    brush.hidden = !TOOLS[editor.tool]?.isBrush;
    range.hidden = !editor.usesRange;
    size.value = editor.brushMm;
    sizeRow.firstChild.replaceChildren(keyed(`Size ${editor.brushMm} mm`, '[ ]'));
    [ball.ariaPressed, threshold.ariaPressed] = [editor.isBall, editor.usesRange].map(String);
    limits.forEach((field, end) => field !== document.activeElement && (field.value = editor.range[end]));
    if (windows.value !== editor.window) windows.value = editor.window;
    hint.textContent = editor.tool ? `${TOOLS[editor.tool].hint} Esc ends it.` : 'Choose a segment, then a tool.';
  };
  const grid = element(
    'div',
    { className: 'tools' },
    ...tools.map(([, control]) => control),
    fill,
    clear,
    undo,
    redo,
    none,
  );
  return { element: section('Correct', grid, hint, brush, row(keyed('Window', 'w'), windows, opacity)), update };
}
