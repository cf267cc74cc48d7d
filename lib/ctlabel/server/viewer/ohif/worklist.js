// The findings: measurements of the segments as they now are, and the annotator's way through the lesions.
import { send } from './server.js';

const PAUSE_MS = 400;
const keyOf = (finding) => JSON.stringify([finding.label, finding.centre_ijk, finding.volume_ml]);

export class Worklist {
  constructor(workspace) {
    this.workspace = workspace;
    this.reset();
    workspace.addEventListener('change', () => {
      clearTimeout(this.timer);
      this.timer = setTimeout(() => this.measure(), PAUSE_MS);
    });
  }

  reset() {
    Object.assign(this, { measured: {}, accepted: new Set(), current: null, problem: '' });
  }

  /** The structures that have changed since they were measured. */
  stale() {
    return (this.workspace.labels?.structures ?? []).filter(
      ({ name, version }) => version !== this.measured[name]?.version,
    );
  }

  async measure() {
    const { labels, viewed } = this.workspace;
    const stale = this.stale().map(({ name, version }) => [name, version]);
    if (!stale.length || viewed || this.isMeasuring) return;
    const segments = Object.fromEntries(stale.map(([name]) => [name, labels.edgesOf(labels.numberOf(name))]));
    this.isMeasuring = true;
    const reply = await send(labels, '/viewer/measure', { segments }).catch((error) => error);
    this.isMeasuring = false;
    if (labels === this.workspace.labels) {
      this.problem = reply instanceof Error ? `The measurements are missing. ${reply.message}` : '';
      for (const [name, version] of stale)
        this.measured[name] = { findings: [], ...(!this.problem && reply[name]), version };
    }
    this.workspace.changed();
  }

  /** Lesions first. One that is as its model drew it has that model's further measurements too. */
  findings() {
    const { labels } = this.workspace;
    const byModels = Object.values(labels?.facts.results ?? {}).flatMap((result) => result?.findings ?? []);
    const further = new Map(byModels.map((finding) => [keyOf(finding), finding]));
    const isMeasured = ({ name, version }) =>
      this.measured[name] && !(version !== this.measured[name].version && labels.facts.absent[name]);
    return (labels?.structures ?? [])
      .filter(isMeasured)
      .sort((a, b) => b.is_lesion - a.is_lesion)
      .flatMap(({ name, is_lesion }) =>
        this.measured[name].findings.flatMap((own) => {
          const number = labels.numberOf(name);
          if (is_lesion && !labels.has(number, own.voxel)) return [];
          const regions = is_lesion ? [] : byModels.filter((one) => one.label === name && 'grade' in one);
          const measures = { ...regions[0], ...further.get(keyOf(own)), ...own };
          return { key: keyOf(own), number, is_lesion, measures, accepted: this.accepted.has(keyOf(own)) };
        }),
      );
  }

  lesions() {
    return this.findings().filter((finding) => finding.is_lesion);
  }

  goTo(finding) {
    this.current = finding?.key ?? null;
    if (finding) {
      this.workspace.viewer.jumpTo(finding.measures.centre_lps_mm);
      this.workspace.editor.chooseSegment(finding.number);
    }
    this.workspace.changed();
  }

  /** The next lesion after the present one that has not been accepted. */
  upcoming() {
    const lesions = this.lesions();
    const at = lesions.findIndex(({ key }) => key === this.current);
    return [...lesions.slice(at + 1), ...lesions.slice(0, Math.max(at, 0))].find(({ accepted }) => !accepted);
  }

  next() {
    this.goTo(this.upcoming() ?? this.lesions().find(({ key }) => key === this.current));
  }

  /** Nothing is decided unseen: with no lesion chosen, this only goes to the first. */
  decide(isAccepted) {
    const [finding, upcoming] = [this.lesions().find(({ key }) => key === this.current), this.upcoming()];
    if (finding && isAccepted) this.accepted.add(finding.key);
    if (finding && !isAccepted && !this.workspace.editor.removeIsland(finding.measures.voxel, finding.number)) return;
    this.goTo(upcoming);
  }
}
