// Unsubmitted work, kept in this browser's IndexedDB so that it outlasts a reload or a crash.
const settled = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = request.oncomplete = () => resolve(request.result);
    request.onerror = request.onabort = () => reject(request.error);
  });

const opening = indexedDB.open('ctlabel', 1);
opening.onupgradeneeded = () => opening.result.createObjectStore('drafts', { keyPath: ['series', 'tab'] });
const database = settled(opening);

async function change(act) {
  const transaction = (await database).transaction('drafts', 'readwrite');
  act(transaction.objectStore('drafts'));
  await settled(transaction);
}

/** Every draft, the newest first. */
export async function allDrafts() {
  const drafts = await settled((await database).transaction('drafts').objectStore('drafts').getAll());
  return drafts.sort((a, b) => b.time - a.time);
}

export const dropDraft = ({ series, tab }) => change((store) => store.delete([series, tab]));

/** Keeps what is unsubmitted of these labels, or drops their draft if nothing is. */
export function keepDraft(labels) {
  const key = { series: labels.view.series, tab: labels.tab };
  if (!labels.isUnsaved()) return dropDraft(key);
  const { byHand, results } = labels.facts;
  const draft = { ...key, ...labels.work(), study: labels.study, byHand, results, time: Date.now() };
  return change((store) =>
    store.put({ ...draft, account: labels.account, annotator: labels.account ?? localStorage.ctlabelAnnotator ?? '' }),
  );
}

/** Puts a draft's work into labels that have just been opened. */
export function resumeDraft(labels, draft) {
  for (const [name, edges] of Object.entries(draft.segments)) {
    labels.load(name, edges);
    labels.note('touched', name, 0);
    labels.note('absent', name, draft.absent.includes(name));
  }
  labels.facts = { ...labels.facts, byHand: draft.byHand, results: draft.results };
}
