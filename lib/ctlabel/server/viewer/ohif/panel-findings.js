// The panel's findings, as a worklist.
import { button, element, keyed, refill, row, section, swatch } from './elements.js';
import { inWords, spoken } from './words.js';

export function findingList(workspace) {
  const { worklist } = workspace;
  const [list, notes] = [element('div', { className: 'list findings' }), element('div')];
  const count = element('p', { className: 'hint' });
  const decisions = row(
    button(keyed('Accept', 'a'), () => worklist.decide(true)),
    button(keyed('Reject', 'x'), () => worklist.decide(false)),
    button(keyed('Next', 'n'), () => worklist.next()),
  );
  const whole = section('Findings', decisions, count, list, notes);
  const entry = (finding) =>
    element(
      'button',
      { onclick: () => worklist.goTo(finding), ariaPressed: String(finding.key === worklist.current) },
      swatch(workspace.labels.structures[finding.number].colour),
      element('span', {}, spoken(finding.measures.label), element('small', {}, inWords(finding.measures))),
      finding.accepted && element('b', { title: 'Accepted' }, '✓'),
    );
  const update = () => {
    const [findings, lesions] = [worklist.findings(), worklist.lesions()];
    const results = Object.values(workspace.labels?.facts.results ?? {});
    const unlisted = Object.entries(worklist.measured).filter(([, one]) => one.count > one.findings.length);
    const lines = [
      worklist.problem,
      ...unlisted.map(
        ([name, one]) => `Of ${one.count} pieces of ${spoken(name)}, the ${one.findings.length} largest are listed.`,
      ),
      ...results.map((result) =>
        [`${result.model} (${result.version}): ${result.validation}`, ...result.notes].join(' '),
      ),
    ].filter(Boolean);
    whole.hidden = !findings.length && !lines.length;
    decisions.hidden = count.hidden = !lesions.length;
    count.textContent = `${lesions.filter(({ accepted }) => accepted).length} of ${lesions.length} lesions accepted.`;
    list.ariaBusy = String(worklist.stale().length > 0);
    refill(list, [findings, worklist.current], () => findings.map(entry));
    if (list.current !== worklist.current)
      list.querySelector('[aria-pressed=true]')?.scrollIntoView({ block: 'nearest' });
    list.current = worklist.current;
    refill(notes, lines, () => lines.map((line) => element('p', { className: 'hint' }, line)));
  };
  return { element: whole, update };
}
