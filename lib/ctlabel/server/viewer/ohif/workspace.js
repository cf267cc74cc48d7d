// What the annotator is working on, and the actions that the panel offers.
import { Labels } from './labels.js';
import { followPointer } from './pointer.js';
import { ask, caller } from './server.js';

const LUNG_WINDOW = [-550, 1500];
const WATCH_MS = 300;
const STATUS_MS = 2000;

export class Workspace extends EventTarget {
  constructor(viewer) {
    super();
    Object.assign(this, {
      viewer,
      info: null,
      labels: null,
      tool: null,
      active: 0,
      brushMm: 8,
      opacity: 0.25,
      busy: '',
      notice: null,
    });
    this.unsavedBySeries = new Map(); // work waits here while another series is on show
    followPointer(this);
  }

  enter() {
    if (!location.pathname.endsWith('/monai-label')) return;
    this.timers = [setInterval(() => this.followSeries(), WATCH_MS), setInterval(() => this.pollStatus(), STATUS_MS)];
  }

  exit() {
    this.timers?.forEach(clearInterval);
    this.putAway();
    this.opened = null;
  }

  changed() {
    this.dispatchEvent(new Event('change'));
  }

  hasUnsavedWork() {
    return !this.leaving && (this.unsavedBySeries.size > 0 || Boolean(this.labels?.isUnsaved()));
  }

  /** One action at a time. `work` may return lines to show; an error is shown in the server's words. */
  async act(doing, work) {
    if (this.busy) return;
    Object.assign(this, { busy: doing, notice: null });
    this.changed();
    try {
      this.notice = (await work()) ?? null;
    } catch (error) {
      this.notice = { kind: 'error', lines: [error.message] };
    }
    this.busy = '';
    this.changed();
  }

  followSeries() {
    if (this.viewer.shown) this.viewer.attach();
    const series = this.viewer.activeSeries();
    if (this.busy || !series || series.volume === this.opened) return;
    this.opened = series.volume;
    this.act('Opening the series', async () => {
      this.putAway();
      this.info = await ask('GET', '/info/');
      const waiting = this.unsavedBySeries.get(series.view.series);
      const opened = waiting ? null : await ask('POST', '/viewer/open', { ...caller(), ...series.view });
      const draw = (labels, edges) => labels === this.labels && this.viewer.draw(labels, edges);
      const labels = waiting ?? new Labels(series.view, opened.structures, draw);
      await this.viewer.show(series, labels.structures);
      Object.assign(this, { labels, active: 0 });
      this.unsavedBySeries.delete(series.view.series);
      this.viewer.setOpacity(this.opacity);
      this.viewer.setWindow(...LUNG_WINDOW);
      if (waiting) {
        draw(labels, [0, labels.size]);
        return { kind: 'warning', lines: ['Your work on this series is not submitted yet.'] };
      }
      labels.load(opened.segments);
      if (opened.result) labels.results.saved = opened.result;
      if (opened.problems.length) return { kind: 'warning', lines: opened.problems };
      if (opened.open_elsewhere) return { kind: 'warning', lines: ['Someone else has this series open.'] };
      return opened.result && { kind: 'done', lines: ['Saved work is loaded.'] };
    });
  }

  retryOpening() {
    this.opened = null;
  }

  putAway() {
    if (this.labels?.isUnsaved()) this.unsavedBySeries.set(this.labels.view.series, this.labels);
    this.labels = null;
    this.viewer.hide();
  }

  async pollStatus() {
    const isTraining = Object.values(this.info?.train_stats ?? {})[0]?.status === 'RUNNING';
    this.polls = (this.polls ?? 0) + 1;
    if (!this.info || !(isTraining || this.info.pacs?.waiting || this.polls % 5 === 0)) return;
    this.info = await ask('GET', '/info/').catch(() => this.info);
    this.changed();
  }

  run(model, options) {
    const { labels } = this;
    return this.act(`Running ${model}`, async () => {
      const { result, segments } = await ask('POST', `/viewer/run/${encodeURIComponent(model)}`, {
        ...caller(),
        ...labels.view,
        options,
      });
      labels.replace(segments);
      this.keep(labels, result);
    });
  }

  /** The click model that draws the active structure. */
  clickModel() {
    const name = this.labels?.structures[this.active].name;
    return Object.keys(this.info?.models ?? {}).find(
      (model) => this.info.models[model].type === 'deepgrow' && this.info.models[model].labels.includes(name),
    );
  }

  click(pointLps, isBackground) {
    const [{ labels }, model] = [this, this.clickModel()];
    return this.act(`Running ${model}`, async () => {
      const side = isBackground ? 'background' : 'foreground';
      const clicks = { ...labels.clicks, [side]: [...labels.clicks[side], pointLps] };
      const request = { ...caller(), ...labels.view, ...clicks, shown: labels.edgesOf(this.active) };
      const { result, segments } = await ask('POST', `/viewer/run/${encodeURIComponent(model)}`, request);
      labels.replace(segments);
      labels.clicks = clicks;
      this.keep(labels, result);
    });
  }

  /** A result's findings replace earlier findings of the same structures. */
  keep(labels, result) {
    for (const [model, earlier] of Object.entries(labels.results)) {
      const findings = earlier.findings.filter((finding) => !(finding.label in result.label_names));
      if (findings.length) labels.results[model] = { ...earlier, findings };
      else if (earlier.findings.length) delete labels.results[model];
    }
    labels.results[result.model] = result;
  }

  undo() {
    if (this.busy) return;
    this.labels.undo();
    this.changed();
  }

  submit() {
    const { labels } = this;
    return this.act('Submitting', async () => {
      const segments = Object.fromEntries(
        labels.unsaved().map((number) => [labels.structures[number].name, labels.edgesOf(number)]),
      );
      const form = new FormData();
      form.append('view', JSON.stringify({ ...caller(), ...labels.view }));
      form.append('segments', new Blob([JSON.stringify(segments)]), 'segments.json');
      const reply = await ask('POST', '/viewer/submit', form);
      labels.markSubmitted();
      this.info = await ask('GET', '/info/').catch(() => this.info);
      const needsReading = reply.not_current || reply.conflicts || reply.replaced;
      return { kind: needsReading ? 'warning' : 'done', lines: [reply.message, ...reply.details] };
    });
  }

  nextSample(strategy, options) {
    if (this.hasUnsavedWork() && !confirm('You have work that is not submitted. Leave it?')) return null;
    return this.act('Choosing the next study', async () => {
      const next = await ask('POST', `/viewer/next/${encodeURIComponent(strategy)}`, { ...caller(), options });
      if (!next.SeriesInstanceUID) return { kind: 'done', lines: ['No study is left for this strategy.'] };
      this.leaving = true;
      location.search = new URLSearchParams({
        StudyInstanceUIDs: next.StudyInstanceUID,
        SeriesInstanceUIDs: next.SeriesInstanceUID,
      });
    });
  }

  train(model, options) {
    return this.act('Starting to train', async () => {
      await ask('POST', `/train/${encodeURIComponent(model)}`, options);
      this.info = await ask('GET', '/info/');
    });
  }

  stopTraining() {
    return this.act('Stopping', async () => {
      await ask('DELETE', '/train/');
      this.info = await ask('GET', '/info/');
    });
  }
}
