// The tools and commands, with their keys. The panel shows both from these tables.
import { MAX_BRUSH_MM, WINDOWS } from './editor.js';

export const TOOLS = {
  box: {
    text: 'Box',
    key: 'o',
    isPrompt: true,
    hint: 'Drag a tight box around the structure in one slice of any view.',
  },
  point: {
    text: 'Point',
    key: 'p',
    isPrompt: true,
    hint: 'Click or scribble on what is missing. With Shift, on what is too much.',
  },
  solid: {
    text: '3D box',
    key: 'c',
    isPrompt: true,
    hint: 'Drag its face in one view, and then its depth in another.',
  },
  brush: { text: 'Brush', key: 'b', isBrush: true, hint: 'Drag to add to the chosen segment. Shift erases.' },
  eraser: { text: 'Eraser', key: 'e', isBrush: true, hint: 'Drag to remove from the chosen segment only.' },
  lasso: { text: 'Lasso', key: 'l', hint: 'Draw around an area to add it. With Shift, to cut it out.' },
  island: { text: 'Island', key: 'i', hint: 'Click a separate piece of the chosen segment to remove it.' },
};

export function followKeys(workspace) {
  const { editor, worklist } = workspace;
  const resize = (factor) => {
    const size = factor > 1 ? Math.ceil(editor.brushMm * factor) : Math.floor(editor.brushMm * factor);
    editor.set({ brushMm: Math.min(Math.max(size, 1), MAX_BRUSH_MM) });
  };
  const windows = Object.keys(WINDOWS);
  const plain = {
    ...Object.fromEntries(Object.entries(TOOLS).map(([tool, { key }]) => [key, () => editor.chooseTool(tool)])),
    escape: () => editor.chooseTool(null),
    '[': () => resize(0.8),
    ']': () => resize(1.25),
    s: () => editor.set({ isBall: !editor.isBall }),
    t: () => editor.set({ usesRange: !editor.usesRange }),
    f: () => editor.fillBetweenSlices(),
    h: () => editor.structure && workspace.attempt(() => workspace.labels.toggleHidden(editor.active)),
    w: () => editor.chooseWindow(windows[(windows.indexOf(editor.window) + 1) % windows.length]),
    a: () => worklist.decide(true),
    x: () => worklist.decide(false),
    n: () => worklist.next(),
  };
  const withControl = {
    z: ({ shiftKey }) => (shiftKey ? workspace.redo() : workspace.undo()),
    y: () => workspace.redo(),
  };
  // Listening at the window, and first, keeps OHIF's own keys from acting too: its H and I would flip and invert.
  window.addEventListener(
    'keydown',
    (event) => {
      const isTyping = event.target.matches('textarea, input:not([type=range], [type=checkbox])');
      // Some keyboards reach the brackets with Alt, or with AltGr, which counts as Control and Alt.
      const isCommand = (event.ctrlKey && !event.altKey) || event.metaKey;
      const act = (isCommand ? withControl : plain)[event.key?.toLowerCase()];
      if (!act || isTyping || !workspace.labels || editor.gesture || (event.altKey && /[a-z]/i.test(event.key))) return;
      event.stopPropagation();
      event.preventDefault();
      act(event);
    },
    true,
  );
}
