// The series that the annotator has open, and what the panel asks of the server for it.
import { allDrafts, dropDraft, keepDraft, resumeDraft } from './drafts.js';
import { Editor } from './editor.js';
import { Labels } from './labels.js';
import { Review } from './review.js';
import { ask, askAbout, caller, send } from './server.js';
import { dated, listed } from './words.js';
import { Worklist } from './worklist.js';

const WATCH_MS = 300;
const STATUS_MS = 2000;
const DRAFT_MS = 150;

export class Workspace extends EventTarget {
  constructor(viewer) {
    super();
    Object.assign(this, { viewer, info: null, labels: null, opacity: 0.25, busy: '', notice: null, drafts: [] });
    this.editor = new Editor(this);
    this.review = new Review(this);
    this.worklist = new Worklist(this);
    window.addEventListener('pagehide', () => this.sayPresent(true));
  }

  enter() {
    if (!location.pathname.endsWith('/monai-label')) return;
    this.viewer.preferAxialLayout();
    this.timers = [setInterval(() => this.followSeries(), WATCH_MS), setInterval(() => this.pollStatus(), STATUS_MS)];
  }

  exit() {
    this.timers?.forEach(clearInterval);
    this.putAway();
    this.opened = null;
  }

  changed() {
    this.dispatchEvent(new Event('change'));
    clearTimeout(this.draftTimer);
    this.draftTimer = setTimeout(() => this.keepDraft(), DRAFT_MS);
  }

  async keepDraft() {
    const { labels } = this;
    if (!labels || this.viewed || (labels.kept?.facts === labels.facts && labels.kept.submitted === labels.submitted))
      return;
    const kept = { facts: labels.facts, submitted: labels.submitted };
    await keepDraft(labels).catch(() => {
      this.notice = { kind: 'warning', lines: ['This browser cannot keep your work across a reload. Submit it soon.'] };
      this.dispatchEvent(new Event('change'));
    });
    labels.kept = kept;
  }

  /** Asks before the annotator leaves unsubmitted work. */
  mayLeave() {
    if (!this.labels?.isUnsaved()) return true;
    const work = `${listed(this.labels.unsaved())} of ${this.labels.study.name}`;
    return confirm(`You have not submitted ${work}. It waits in this browser until you open that study again. Leave?`);
  }

  /** One action at a time. `work` may return a notice; an error is shown in the server's words. */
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

  /** Does at once what needs no server, and tells whether it was done. */
  attempt(work) {
    if (this.busy) return false;
    try {
      this.notice = work() ?? null;
    } catch (error) {
      this.notice = { kind: 'error', lines: [error.message] };
    }
    this.changed();
    return this.notice?.kind !== 'error';
  }

  followSeries() {
    if (this.viewer.shown) this.viewer.attach();
    const series = this.viewer.activeSeries();
    if (this.busy || !series || series.volume === this.opened) return;
    this.opened = series.volume;
    this.act('Opening the series', () => this.open(series));
  }

  async open(series) {
    await this.putAway();
    this.info = await ask('GET', '/info/');
    this.account = (await ask('GET', '/auth/token/valid')).username;
    this.drafts = (await allDrafts().catch(() => [])).filter((draft) => (draft.account ?? null) === this.account);
    const own = this.drafts.filter((draft) => draft.series === series.view.series);
    const draft = own.find(({ tab }) => tab === caller().tab) ?? own[0];
    const draw = (labels, edges) => labels === this.labels && this.viewer.draw(labels, edges);
    const labels = Object.assign(new Labels(series.view, draft?.tab ?? caller().tab, draw), {
      study: series.study,
      account: this.account,
    });
    const opened = await askAbout(labels, '/viewer/open', { resumed: Object.keys(draft?.segments ?? {}) });
    // The lease that Next Sample took for this tab gives way to the resumed one.
    if (labels.tab !== caller().tab)
      await ask('POST', '/viewer/presence', { ...caller(), ...series.view, is_leaving: true });
    sessionStorage.ctlabelTab = labels.tab;
    await this.viewer.show(series);
    this.labels = Object.assign(labels, { history: opened.history, review: opened.review });
    this.drafts = this.drafts.filter((other) => other !== draft);
    this.takeIn(opened.structures);
    for (const [name, edges] of Object.entries(opened.segments)) labels.load(name, edges);
    labels.noteLoaded(Object.keys(opened.segments));
    if (draft) resumeDraft(labels, draft);
    this.viewer.setOpacity(this.opacity);
    this.editor.setWindow('lung');
    const [first] = this.inUse();
    if (first) this.editor.chooseSegment(labels.numberOf(first.name));
    const warnings = [
      ...opened.problems,
      opened.open_elsewhere && 'This series is open in another window or on another machine.',
      draft &&
        `Unsubmitted work ${draft.annotator && `by ${draft.annotator} `}from ${dated(draft.time / 1000)} is back.`,
    ].filter(Boolean);
    const choice = draft && ['Discard it', () => this.discard(draft)];
    if (warnings.length) return { kind: 'warning', lines: warnings, choice };
    return first && { kind: 'done', lines: ['Saved work is loaded.'] };
  }

  /** Takes in structures that the server has described, and returns their numbers. */
  takeIn(structures) {
    const numbers = structures.map((structure) => this.labels.add(structure));
    this.viewer.setStructures(this.labels.structures);
    return numbers;
  }

  /** The structures that have a label, have had one, or are being worked on. */
  inUse() {
    const { structures = [], history, facts } = this.labels ?? {};
    const isUsed = (name) => name in facts.touched || history.some(({ structure }) => structure === name);
    return structures.filter(({ name }) => isUsed(name) || this.editor.added.has(name));
  }

  async discard(draft) {
    if (!confirm(`Discard the unsubmitted ${listed(Object.keys(draft.segments))} of ${draft.study.name}?`)) return;
    const isOpen = !this.labels || (this.labels.tab === draft.tab && this.labels.view.series === draft.series);
    if (isOpen) this.labels = null;
    await dropDraft(draft);
    this.drafts = this.drafts.filter((other) => other !== draft);
    if (isOpen) this.retryOpening();
    this.changed();
  }

  retryOpening() {
    this.opened = null;
  }

  putAway() {
    this.closeRevision();
    const kept = this.keepDraft();
    this.sayPresent(true);
    this.labels = null;
    this.editor.reset();
    this.worklist.reset();
    this.viewer.hide();
    return kept;
  }

  /** The server keeps a series for this page only while it hears from it. */
  sayPresent(isLeaving = false) {
    if (!this.labels) return;
    const { view, tab } = this.labels;
    const page = { tab, series: view.series, has_work: this.labels.isUnsaved(), is_leaving: isLeaving };
    ask('POST', '/viewer/presence', page, { keepalive: true }).catch(() => {});
  }

  async pollStatus() {
    if (Date.now() - (this.saidPresent ?? 0) > 10 * STATUS_MS) {
      this.saidPresent = Date.now();
      this.sayPresent();
    }
    const isTraining = Object.values(this.info?.train_stats ?? {})[0]?.status === 'RUNNING';
    this.polls = (this.polls ?? 0) + 1;
    if (!this.info || !(isTraining || this.isRunning() || this.info.pacs?.waiting || this.polls % 5 === 0)) return;
    this.info = await ask('GET', '/info/').catch(() => this.info);
    this.changed();
  }

  isRunning() {
    return this.busy.startsWith('Running');
  }

  /** Stops another tool's model, which may take minutes. The run then ends with a message. */
  stopRun() {
    return ask('DELETE', '/infer/').catch(() => {});
  }

  run(model, options) {
    const { labels } = this;
    this.closeRevision();
    const drawn =
      model === 'saved' ? labels.unsaved().filter((name) => labels.revisionOf(name)) : this.info.models[model].labels;
    const isCorrected = (name) => {
      if (labels.unsaved().includes(name)) return labels.facts.byHand[name];
      return labels.revisionOf(name) && labels.revisionOf(name).source !== 'model';
    };
    const corrected = drawn.filter((name) => isCorrected(name) && !labels.locked.has(name));
    if (corrected.length && !confirm(`${model} will replace the corrections of ${listed(corrected)}. Run it?`))
      return null;
    return this.act(`Running ${model}`, async () => {
      const locked = [...labels.locked];
      const reply = await askAbout(labels, `/viewer/run/${encodeURIComponent(model)}`, { options, locked });
      const numbers = this.takeIn(reply.structures);
      labels.history = reply.history;
      if (model === 'saved') {
        for (const [name, edges] of Object.entries(reply.segments)) labels.reset(name, edges);
        labels.noteLoaded(Object.keys(reply.segments));
        return { kind: 'done', lines: ['Saved work is loaded.'] };
      }
      labels.beginStep();
      for (const number of numbers)
        labels.replace(number, reply.segments[labels.structures[number].name], { byHand: false });
      labels.note('results', model, reply.result);
      if (numbers.length && !numbers.includes(this.editor.active)) this.editor.chooseSegment(numbers[0]);
      const kept = locked.filter((name) => name in reply.result.label_names);
      return kept.length ? { kind: 'done', lines: [`Left as it was, being locked: ${listed(kept)}.`] } : null;
    });
  }

  undo() {
    this.attempt(() => void (this.viewed || this.labels?.undo()));
  }

  redo() {
    this.attempt(() => void (this.viewed || this.labels?.redo()));
  }

  submit() {
    const { labels } = this;
    this.closeRevision();
    return this.act('Submitting', async () => {
      const [sent, reply] = [labels.unsaved(), await send(labels, '/viewer/submit', labels.work())];
      labels.markSubmitted();
      labels.history = reply.history;
      labels.noteLoaded(sent.filter((name) => !reply.not_current?.includes(name)));
      await this.keepDraft();
      this.info = await ask('GET', '/info/').catch(() => this.info);
      const needsReading = reply.not_current || reply.conflicts || reply.replaced;
      return { kind: needsReading ? 'warning' : 'done', lines: [reply.message, ...reply.details] };
    });
  }

  /** Shows a revision in its segment's place, until it is closed. */
  viewRevision({ id, structure }) {
    this.closeRevision();
    return this.act('Loading the revision', async () => {
      await this.keepDraft();
      const { segments } = await askAbout(this.labels, `/viewer/revisions/${id}/view`);
      const { labels } = this;
      const toggled = labels.load(structure, segments[structure]);
      const line = `You are looking at revision ${id} of ${listed([structure])}.`;
      this.viewed = { id, structure, line, close: () => labels.toggle(labels.numberOf(structure), toggled) };
    });
  }

  closeRevision() {
    if (!this.viewed) return;
    this.viewed.close();
    this.viewed = null;
    this.changed();
  }

  /** `how` is restore or withdraw. */
  changeRevision(how, { id, structure }) {
    const { labels } = this;
    if (labels.unsaved().includes(structure) && !confirm(`This drops your changes to ${listed([structure])}. Go on?`))
      return null;
    this.closeRevision();
    return this.act('Changing the label', async () => {
      const { segments, history } = await askAbout(labels, `/viewer/revisions/${id}/${how}`);
      labels.reset(structure, segments[structure]);
      labels.history = history;
      labels.noteLoaded([structure]);
      const done = how === 'restore' ? `Revision ${id} is current again.` : `${listed([structure])} is withdrawn.`;
      return { kind: 'done', lines: [done, 'The history keeps every revision.'] };
    });
  }

  nextSample(strategy, options) {
    if (!this.mayLeave()) return null;
    return this.act('Choosing the next study', async () => {
      const next = await ask('POST', `/viewer/next/${encodeURIComponent(strategy)}`, { ...caller(), options });
      if (next.SeriesInstanceUID) return this.goTo(next.StudyInstanceUID, next.SeriesInstanceUID);
      const held = next.open_elsewhere ? [`${next.open_elsewhere} study(s) are open in other viewers.`] : [];
      return { kind: 'done', lines: ['No study is left for this strategy.', ...held] };
    });
  }

  async goTo(study, series) {
    this.closeRevision();
    await this.keepDraft();
    this.leaving = true;
    location.search = new URLSearchParams({ StudyInstanceUIDs: study, SeriesInstanceUIDs: series });
  }

  async signOut() {
    if (!this.mayLeave()) return;
    await this.putAway();
    await ask('POST', '/auth/sign-out');
    location.assign('/ohif/');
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
