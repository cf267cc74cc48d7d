// The panel's list of segments, with each one's state and history.
import { button, element, keyed, refill, row, section, swatch } from './elements.js';
import { dated, millilitres, spoken, stateOf } from './words.js';

/** What a segment is now, who made it so, and when. */
function described(labels, name) {
  const { absent, byHand } = labels.facts;
  if (labels.unsaved().includes(name)) {
    return {
      state: absent[name] ? 'none' : byHand[name] === false ? 'model' : 'corrected',
      rest: 'not submitted',
      mark: 'unsaved',
    };
  }
  const last = labels.history.findLast(({ structure }) => structure === name);
  const shown = labels.revisionOf(name) ?? last;
  if (!shown) return { state: 'empty', rest: '' };
  const signed = `${shown.author}, ${dated(shown.time)}`;
  return last.conflict
    ? { state: 'in conflict', rest: signed, mark: 'conflict' }
    : {
        state: stateOf(shown) + ({ approved: ', approved', rejected: ', returned' }[shown.review?.verdict] ?? ''),
        rest: signed,
      };
}

export function segmentList(workspace) {
  const { editor } = workspace;
  const [list, known] = [element('div', { className: 'list segments' }), element('datalist', { id: 'ctlabel-names' })];
  const name = element('input', { type: 'text', placeholder: 'Add a segment by name', maxLength: 100 });
  name.setAttribute('list', known.id);
  const addSegment = async () => {
    if (!name.value.trim()) return;
    await editor.addSegment(name.value.trim());
    if (workspace.notice?.kind !== 'error') Object.assign(name, { value: '' }).blur();
  };
  name.onkeydown = (event) => event.key === 'Enter' && addSegment();
  const add = button('Add', addSegment);

  const entry = ({ name, colour, definition, number, state, rest, mark, isActive, isHidden, isLocked }) => {
    const { labels } = workspace;
    const toggle = (text, label, isOn, change) =>
      element(
        'button',
        {
          className: 'toggle',
          ariaLabel: `${label} ${spoken(name)}`,
          ariaPressed: String(isOn),
          onclick: () => workspace.attempt(() => void change()),
        },
        text,
      );
    return element(
      'div',
      { className: `entry ${mark ?? ''}` },
      element(
        'button',
        {
          title: `${definition}\n${rest}`.trim(),
          ariaPressed: String(isActive),
          onclick: () => editor.chooseSegment(number),
        },
        swatch(colour),
        element('span', {}, spoken(name), element('small', {}, [state, rest].filter(Boolean).join(' · '))),
      ),
      toggle(isActive ? keyed('Hide', 'h') : 'Hide', 'Hide', isHidden, () => labels.toggleHidden(number)),
      toggle('Lock', 'Lock', isLocked, () => labels.locked.delete(name) || labels.locked.add(name)),
    );
  };

  const history = revisionList(workspace);
  const update = () => {
    const { labels } = workspace;
    const entries = workspace.inUse().map(({ name, colour, definition }) => {
      const number = labels.numberOf(name);
      const flags = {
        isActive: number === editor.active,
        isHidden: labels.isHidden(number),
        isLocked: labels.locked.has(name),
      };
      return { name, colour, definition, number, ...described(labels, name), ...flags };
    });
    const wasActive = list.active;
    refill(list, entries, () => entries.map(entry));
    if ((list.active = editor.active) !== wasActive)
      list.querySelector('.entry > [aria-pressed=true]:first-child')?.scrollIntoView({ block: 'nearest' });
    const others = (labels?.structures ?? [])
      .map((one) => one.name)
      .filter((one) => !entries.some((used) => used.name === one));
    refill(known, others, () => others.map((one) => element('option', { value: spoken(one) })));
    add.disabled = !labels || Boolean(workspace.busy);
    history.update();
  };
  return { element: section('Segments', list, row(name, add), known, history.element), update };
}

function revisionList(workspace) {
  const [summary, list] = [element('summary'), element('div', { className: 'list revisions' })];
  const whole = element('details', {}, summary, list);
  const entry = (revision) => {
    const isViewed = workspace.viewed?.id === revision.id;
    const act = (text, onclick) =>
      element('button', { className: 'toggle', ariaLabel: `${text} revision ${revision.id}`, onclick }, text);
    const size = revision.volume_ml ? `, ${millilitres(revision.volume_ml)}` : '';
    return element(
      'div',
      { className: 'entry' },
      element(
        'span',
        {},
        `${revision.id}: ${stateOf(revision)}${size}`,
        element('small', {}, `${revision.author}, ${dated(revision.time)}`),
      ),
      isViewed ? act('Close', () => workspace.closeRevision()) : act('View', () => workspace.viewRevision(revision)),
      revision.is_current && act('Withdraw', () => workspace.changeRevision('withdraw', revision)),
      !revision.is_current &&
        revision.kind !== 'withdrawn' &&
        act('Restore', () => workspace.changeRevision('restore', revision)),
    );
  };
  const update = () => {
    const name = workspace.editor.structure?.name;
    const revisions = (workspace.labels?.history ?? []).filter(({ structure }) => structure === name).reverse();
    whole.hidden = !revisions.length;
    summary.textContent = name ? `History of ${spoken(name)} (${revisions.length})` : '';
    refill(list, [revisions, workspace.viewed?.id], () => revisions.map(entry));
  };
  return { element: whole, update };
}
