// Calls to the server that served this page. A failure carries the server's own words.
sessionStorage.ctlabelTab ??= Math.random().toString(36).slice(2);

export const caller = () => ({ annotator: localStorage.ctlabelAnnotator ?? '', tab: sessionStorage.ctlabelTab });

export async function ask(method, path, content, how = {}) {
  const isJson = content && !(content instanceof FormData);
  const request = { method, body: isJson ? JSON.stringify(content) : content, ...how };
  if (isJson) request.headers = { 'Content-Type': 'application/json' };
  const reply = await fetch(path, request).catch(() => {
    throw new Error('The server is not answering. Your work is still on this page; try again.');
  });
  const answer = await reply.json().catch(() => null);
  if (reply.ok) return answer;
  if (reply.status === 401) throw new Error('Your login has ended. Reload the page to sign in; your work is kept.');
  throw new Error(
    typeof answer?.detail === 'string' ? answer.detail : `The server answered with status ${reply.status}.`,
  );
}

/** Asks about a series. */
export const askAbout = (labels, path, more) =>
  ask('POST', path, { ...caller(), ...labels.view, tab: labels.tab, ...more });

/** Sends voxels of a series, as a file, since they may be many. */
export function send(labels, path, content) {
  const form = new FormData();
  form.append('view', JSON.stringify({ ...caller(), ...labels.view, tab: labels.tab }));
  form.append('content', new Blob([JSON.stringify(content)]), 'content.json');
  return ask('POST', path, form);
}
