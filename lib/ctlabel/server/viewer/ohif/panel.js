// The side panel. Its foot, with the status and Submit, stays in sight.
import { button, chooser, element, refill, row, section } from './elements.js';
import { findingList } from './panel-findings.js';
import { reviewBox } from './panel-review.js';
import { segmentList } from './panel-segments.js';
import { toolBox } from './panel-tools.js';
import { dated, listed } from './words.js';

export function createPanel(workspace) {
  const made = (parts) => parts.map((part) => part(workspace));
  const body = made([autoLabel, segmentList, reviewBox, toolBox, findingList, waitingWork, nextStudy, learning]);
  const foot = made([statusLine, submitting]);
  const update = () => [...body, ...foot].forEach((part) => part.update());
  workspace.addEventListener('change', update);
  update();
  const notice = element('p', { className: 'hint' }, 'For research and annotation. Not a medical device.');
  return element(
    'div',
    { className: 'ctlabel' },
    element('div', { className: 'body' }, ...body.map((part) => part.element), notice),
    element('footer', {}, ...foot.map((part) => part.element)),
  );
}

function statusLine(workspace) {
  const box = element('div', { role: 'status' });
  const update = () => {
    const { busy, labels, info, viewed } = workspace;
    const notice = workspace.notice ?? (viewed && looking(workspace));
    const pacs = info?.pacs?.waiting
      ? [`${info.pacs.waiting} saved label(s) not yet in the PACS. ${info.pacs.problem}`]
      : [];
    const progress = workspace.isRunning() ? (info?.running ?? []) : [];
    const lines = busy ? [`${busy}…`, ...progress] : (notice?.lines ?? (labels ? [] : ['Waiting for a CT series.']));
    const retry = !labels && notice?.kind === 'error' && ['Try again', () => workspace.retryOpening()];
    const choice = busy ? progress.length > 0 && ['Stop', () => workspace.stopRun()] : retry || notice?.choice;
    box.className = `status ${busy ? '' : (notice?.kind ?? '')}`;
    box.hidden = !lines.length && !pacs.length;
    refill(box, [lines, pacs, choice, Boolean(viewed)], () => [
      ...[...lines, ...pacs].map((line) => element('p', {}, line)),
      choice && button(...choice),
      !busy && viewed?.next && button('Next difference', viewed.next),
    ]);
  };
  return { element: box, update };
}

function looking(workspace) {
  return {
    kind: 'warning',
    lines: [workspace.viewed.line],
    choice: ['Back to your work', () => workspace.closeRevision()],
  };
}

function autoLabel(workspace) {
  const models = chooser('Model', 'Run', (model, options) => workspace.run(model, options));
  const update = () => {
    const wholeScan = Object.entries(workspace.info?.models ?? {}).filter(([, model]) => model.type === 'segmentation');
    models.update(Object.fromEntries(wholeScan), workspace.labels && !workspace.busy);
  };
  return { element: section('Auto-label', models.element), update };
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
  const signOut = button('', () => workspace.signOut());
  const update = () => {
    [name.hidden, signOut.hidden] = [Boolean(workspace.account), !workspace.account];
    signOut.textContent = `Sign out ${workspace.account}`;
    submit.disabled = Boolean(workspace.busy) || !workspace.labels?.isUnsaved();
    submit.title = submit.disabled ? '' : `Saves ${listed(workspace.labels.unsaved())}`;
  };
  return { element: row(name, signOut, submit), update };
}

function waitingWork(workspace) {
  const list = element('div', { className: 'list' });
  const whole = section('Not submitted', list);
  const entry = (draft) =>
    element(
      'div',
      { className: 'entry' },
      element(
        'span',
        {},
        draft.study.name,
        element('small', {}, `${listed(Object.keys(draft.segments))}; ${dated(draft.time / 1000)}`),
      ),
      button('Open', () => workspace.mayLeave() && workspace.goTo(draft.study.uid, draft.series), 'toggle'),
      button('Discard', () => workspace.discard(draft), 'toggle'),
    );
  const update = () => {
    whole.hidden = !workspace.drafts.length;
    refill(
      list,
      workspace.drafts.map(({ time }) => time),
      () => workspace.drafts.map(entry),
    );
  };
  return { element: whole, update };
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
