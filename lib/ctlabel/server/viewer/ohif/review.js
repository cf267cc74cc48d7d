// What a reviewer asks of the server.
import { Labels } from './labels.js';
import { askAbout } from './server.js';
import { millilitres, spoken } from './words.js';

// Two colours that people with any colour vision tell apart.
const DIFFERENCE = [
  { name: 'added', colour: [86, 180, 233] },
  { name: 'removed', colour: [230, 159, 0] },
];

export class Review {
  constructor(workspace) {
    this.workspace = workspace;
  }

  /** Shows where the chosen segment differs from a revision, or from the auto-label, in place of all segments. */
  compare(revision) {
    const { workspace } = this;
    const { labels, viewer } = workspace;
    const structure = workspace.editor.structure.name;
    workspace.closeRevision();
    return workspace.act('Comparing', async () => {
      await workspace.keepDraft();
      const reply = await askAbout(labels, '/viewer/review/difference', { structure, revision });
      const places = reply.places_lps_mm;
      if (!places.length) return { kind: 'done', lines: [`${spoken(structure)} is the same as ${reply.against}.`] };
      const shown = new Labels(labels.view, labels.tab, (one, edges) => viewer.draw(one, edges));
      const redraw = (from) => {
        viewer.setStructures(from.structures, { recoloured: true });
        for (const one of [labels, shown])
          one.structures.forEach((_, number) => viewer.draw(from, one.edgesOf(number)));
      };
      for (const part of DIFFERENCE) shown.load(shown.structures[shown.add({ ...part })].name, reply.edges[part.name]);
      redraw(shown);
      const [added, removed] = DIFFERENCE.map(({ name }) => millilitres(reply.millilitres[name]));
      const line = `Against ${reply.against}, ${spoken(structure)} adds ${added} (blue) and leaves out ${removed} (orange).`;
      let place = 0;
      const next = () => viewer.jumpTo(places[place++ % places.length]);
      workspace.viewed = { structure, line, next: places.length > 1 && next, close: () => redraw(labels) };
      next();
    });
  }

  /** Gives a verdict on the revisions on the screen: those of one structure, or of all. */
  judge(verdict, structure, comment) {
    const { workspace } = this;
    workspace.closeRevision();
    return workspace.act('Saving the verdict', async () => {
      const { labels } = workspace;
      this.checkSubmitted();
      const revisions = Object.entries(labels.loaded).flatMap(([name, id]) =>
        structure && name !== structure ? [] : id,
      );
      Object.assign(labels, await askAbout(labels, '/viewer/review/verdict', { verdict, comment, revisions }));
      return { kind: 'done', lines: [verdict === 'approved' ? 'Approved.' : 'Returned to its author.'] };
    });
  }

  /** Makes the first reading, the second or their consensus the label, and loads it. */
  choose(choice) {
    const { workspace } = this;
    workspace.closeRevision();
    return workspace.act('Saving the choice', async () => {
      this.checkSubmitted();
      await askAbout(workspace.labels, '/viewer/review/readings', { choice });
      await workspace.open(workspace.viewer.activeSeries());
      return { kind: 'done', lines: ['This is now the label. Look it over, then approve it or correct it.'] };
    });
  }

  checkSubmitted() {
    if (this.workspace.labels.isUnsaved()) throw new Error('Submit your corrections first, or undo them.');
  }
}
