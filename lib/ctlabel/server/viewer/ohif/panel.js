// The side panel.
import { button, chooser, element, labelled, refill, row, section } from './elements.js';

const TOOLS = { brush: 'Brush', eraser: 'Eraser', click: 'Click' };
const HINTS = {
  brush: 'Drag to add to the chosen segment.',
  eraser: 'Drag to remove from the chosen segment only.',
  click: 'Click in a lesion to outline it. Shift-click trims or removes one.',
};
const spoken = (name) => name.replaceAll('_', ' ');
const swatch = (colour) => element('i', { style: `background: rgb(${colour.map(Number)})` });

export function createPanel(workspace) {
  const parts = [autoLabel, correcting, submitting, findings, nextStudy, learning].map((part) => part(workspace));
  const status = statusLine(workspace);
  const update = () => [status, ...parts].forEach((part) => part.update());
  workspace.addEventListener('change', update);
  update();
  const footer = element('p', { className: 'hint' }, 'For research and annotation. Not a medical device.');
  return element(
    'div',
    { className: 'ctlabel' },
    ...parts.slice(0, 3).map((p) => p.element),
    status.element,
    ...parts.slice(3).map((p) => p.element),
    footer,
  );
}

function statusLine(workspace) {
  const box = element('div', { role: 'status' });
  const update = () => {
    const { busy, notice, labels, info } = workspace;
    const pacs = info?.pacs?.waiting
      ? [`${info.pacs.waiting} saved label(s) not yet in the PACS. ${info.pacs.problem}`]
      : [];
    const lines = busy ? [`${busy}…`] : (notice?.lines ?? (labels ? [] : ['Waiting for a CT series.']));
    const canRetry = !labels && notice?.kind === 'error';
    box.className = `status ${busy ? '' : (notice?.kind ?? '')}`;
    box.hidden = !lines.length && !pacs.length;
    refill(box, [lines, pacs, canRetry], () => [
      ...[...lines, ...pacs].map((line) => element('p', {}, line)),
      canRetry && button('Try again', () => workspace.retryOpening()),
    ]);
  };
  return { element: box, update };
}

function autoLabel(workspace) {
  const models = chooser('Model', 'Run', (model, options) => workspace.run(model, options));
  const update = () => {
    const wholeScan = Object.entries(workspace.info?.models ?? {}).filter(([, model]) => model.type === 'segmentation');
    models.update(Object.fromEntries(wholeScan), workspace.labels && !workspace.busy);
  };
  return { element: section('Auto-label', models.element), update };
}

function correcting(workspace) {
  const choose = (change) => {
    Object.assign(workspace, change);
    if (workspace.tool === 'click' && !workspace.clickModel()) workspace.tool = null;
    workspace.changed();
  };
  const [segments, hint] = [element('div', { className: 'list segments' }), element('p', { className: 'hint' })];
  const tools = Object.entries(TOOLS).map(([tool, text]) => [
    tool,
    button(text, () => choose({ tool: workspace.tool === tool ? null : tool })),
  ]);
  const undo = button('Undo', () => workspace.undo());
  const size = element('input', {
    type: 'range',
    min: 1,
    max: 40,
    value: workspace.brushMm,
    oninput: () => choose({ brushMm: +size.value }),
  });
  const sizeRow = labelled('', size);
  const opacity = element('input', { type: 'range', min: 0, max: 0.8, step: 0.05, value: workspace.opacity });
  opacity.oninput = () => workspace.viewer.setOpacity((workspace.opacity = +opacity.value));

  const update = () => {
    const { labels, active, tool, busy } = workspace;
    const [structures, unsaved] = [labels?.structures ?? [], labels?.unsaved() ?? []];
    refill(segments, [structures, active, unsaved], () =>
      structures.map(({ name, colour, definition }, number) =>
        element(
          'button',
          { title: definition, ariaPressed: String(number === active), onclick: () => choose({ active: number }) },
          swatch(colour),
          element('span', {}, spoken(name)),
          unsaved.includes(number) && element('small', { title: 'unsaved' }, '●'),
        ),
      ),
    );
    for (const [name, control] of tools) {
      Object.assign(control, {
        ariaPressed: String(name === tool),
        disabled: !labels || (name === 'click' && !workspace.clickModel()),
      });
    }
    undo.disabled = Boolean(busy) || !labels?.steps.length;
    sizeRow.firstChild.textContent = `Size ${workspace.brushMm} mm`;
    hint.textContent = HINTS[tool] ?? 'Choose a segment, then a tool.';
  };
  return {
    element: section(
      'Correct',
      segments,
      row(...tools.map(([, control]) => control), undo),
      sizeRow,
      labelled('Opacity', opacity),
      hint,
    ),
    update,
  };
}

function submitting(workspace) {
  const name = element('input', {
    type: 'text',
    placeholder: 'Your name',
    maxLength: 100,
    value: localStorage.ctlabelAnnotator ?? '',
  });
  name.oninput = () => (localStorage.ctlabelAnnotator = name.value);
  const submit = button('Submit', () => workspace.submit(), 'primary');
  const update = () => (submit.disabled = Boolean(workspace.busy) || !workspace.labels?.isUnsaved());
  return { element: element('section', {}, row(name, submit)), update };
}

function findings(workspace) {
  const list = element('div', { className: 'list findings' });
  const whole = section('Findings', list);
  const entry = (finding) => {
    const number = workspace.labels.numberOf(finding.label);
    const onclick = () => {
      workspace.viewer.jumpTo(finding.centre_lps_mm);
      workspace.active = number;
      if (workspace.tool === 'click' && !workspace.clickModel()) workspace.tool = null;
      workspace.changed();
    };
    return element(
      'button',
      { onclick },
      swatch(workspace.labels.structures[number].colour),
      element('span', {}, spoken(finding.label), element('small', {}, inWords(finding))),
    );
  };
  const update = () => {
    const results = Object.values(workspace.labels?.results ?? {});
    whole.hidden = !results.length;
    refill(list, results, () =>
      results.flatMap((result) => [
        ...result.findings.map(entry),
        element(
          'p',
          { className: 'hint' },
          [`${result.model} (${result.version}): ${result.validation}`, ...result.notes].join(' '),
        ),
      ]),
    );
  };
  return { element: whole, update };
}

/** The measurements that every model gives, then whatever else this one reports. */
function inWords({ label, centre_lps_mm, centre_ijk, volume_ml, mean_hu, long_axis_mm, short_axis_mm, ...others }) {
  const rest = Object.entries(others)
    .filter(([, value]) => value !== null && value !== false)
    .flatMap(([key, value]) => {
      if (typeof value === 'object') return Object.entries(value).map(([of, p]) => `${of} ${Math.round(100 * p)}%`);
      if (key === 'confidence') return `confidence ${value.toFixed(2)}`;
      return value === true ? spoken(key) : typeof value === 'string' ? value : `${spoken(key)} ${value}`;
    });
  const axes = long_axis_mm ? [`${long_axis_mm} × ${short_axis_mm} mm`] : [];
  return [...axes, `${volume_ml.toFixed(volume_ml > 100 ? 0 : 2)} mL`, `${Math.round(mean_hu)} HU`, ...rest].join(', ');
}

function nextStudy(workspace) {
  const strategies = chooser('Strategy', 'Next Sample', (strategy, options) => workspace.nextSample(strategy, options));
  const count = element('p', { className: 'hint' });
  const update = () => {
    const { info, busy } = workspace;
    strategies.update(info?.strategies ?? {}, !busy);
    count.textContent = info ? `${info.datastore.completed} of ${info.datastore.total} studies have a label.` : '';
  };
  return { element: section('Next study', strategies.element, count), update };
}

function learning(workspace) {
  const trainers = chooser('Model to train', 'Update Model', (model, options) => workspace.train(model, options));
  const [progress, message] = [element('progress', { ariaLabel: 'Training progress' }), element('p')];
  const stop = button('Stop', () => workspace.stopTraining());
  const running = row(progress, stop);
  const update = () => {
    const [model, stats] = Object.entries(workspace.info?.train_stats ?? {})[0] ?? [];
    trainers.update(workspace.info?.trainers ?? {}, !workspace.busy);
    running.hidden = stats?.status !== 'RUNNING';
    Object.assign(progress, { max: stats?.total_epochs ?? 1, value: stats?.epoch ?? 0 });
    message.className = stats?.status === 'ERROR' ? 'status error' : 'hint';
    message.textContent = stats?.status
      ? `${model}${running.hidden ? '' : `, ${stats.epoch}%`}: ${stats.message || 'Preparing.'}`
      : '';
  };
  return { element: section('Learning', trainers.element, running, message), update };
}
