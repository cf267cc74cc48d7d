// The panel's review: what was returned, what differs, the two readings, and the verdict.
import { button, element, refill, row, section } from './elements.js';
import { listed, spoken, stateOf } from './words.js';

const ALL = 'All segments';
const note = (text, className = 'hint') => element('p', { className }, text);

export function reviewBox(workspace) {
  const { review } = workspace;
  const notes = element('div');
  const against = element('select', { ariaLabel: 'Compare with' });
  const compare = button('Compare', () => review.compare(against.value ? Number(against.value) : null));
  const scope = element('select', { ariaLabel: 'The verdict is on' });
  const comment = element('input', { type: 'text', placeholder: 'Comment for the author', maxLength: 2000 });
  const judge = (verdict) => async () => {
    await review.judge(verdict, scope.value === ALL ? null : scope.value, comment.value);
    if (workspace.notice?.kind !== 'error') comment.value = '';
  };
  const verdicts = [button('Approve', judge('approved')), button('Return', judge('rejected'))];
  const [comparing, judging] = [row(against, compare), element('div', {}, row(comment), row(scope, ...verdicts))];
  const whole = section('Review', notes, comparing, judging);

  const update = () => {
    const { labels, busy, editor } = workspace;
    const current = labels?.history.filter((revision) => revision.is_current) ?? [];
    const state = labels?.review ?? {};
    whole.hidden = !current.length && !state.is_blind;
    const judged = Map.groupBy(
      current.filter((revision) => revision.review),
      ({ review: { verdict, reviewer, comment } }) => JSON.stringify([verdict, reviewer, comment]),
    );
    refill(notes, [state, [...judged]], () => [
      state.is_blind && note('This is a second reading: label the study as if nobody had.'),
      ...[...judged.values()].map(verdictNote),
      ...(state.reasons ?? []).map((reason) => note(reason)),
      ...(state.readings ? readingsChoice(review, state.readings) : []),
    ]);
    const name = editor.structure?.name;
    const others = (labels?.history ?? []).filter((one) => one.structure === name && !one.is_current).reverse();
    refill(against, [name, others], () => [
      element('option', { value: '' }, 'The auto-label'),
      ...others.map((one) => element('option', { value: one.id }, `${one.id}: ${stateOf(one)}, ${one.author}`)),
    ]);
    const names = current.map(({ structure }) => structure);
    refill(scope, names, () => [ALL, ...names].map((value) => element('option', { value }, spoken(value))));
    [comparing.hidden, judging.hidden] = [!current.length, !state.may_review];
    compare.disabled = Boolean(busy) || !name;
    for (const one of verdicts) one.disabled = Boolean(busy);
  };
  return { element: whole, update };
}

function verdictNote(revisions) {
  const { verdict, reviewer, comment } = revisions[0].review;
  const done = `${verdict === 'approved' ? 'Approved' : 'Returned'} by ${reviewer}`;
  const text = `${done}: ${listed(revisions.map(({ structure }) => structure))}. ${comment}`;
  return note(text, verdict === 'approved' ? 'hint' : 'status warning');
}

function readingsChoice(review, { readers, agreement }) {
  const [first, second] = readers.map((names) => names.join(', '));
  const choices = { first: 'Keep first', second: 'Take second', consensus: 'Consensus' };
  return [
    note(`The first reading is by ${first}, and the second by ${second}.`),
    ...agreement.map((line) => note(spoken(line))),
    row(...Object.entries(choices).map(([choice, text]) => button(text, () => review.choose(choice)))),
  ];
}
