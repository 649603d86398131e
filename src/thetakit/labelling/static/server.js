// Requests to `thetakit label`, and what the page knows of its state.

const listeners = [];
export const state = { pile: "", revision: null, classes: [] };

export const pictureUrl = (id, side) => `api/picture?${new URLSearchParams({ id, side })}`;
export const get = (route, query = {}) => request(`api/${route}?${new URLSearchParams(query)}`);

export function post(route, body = {}) {
  return request(`api/${route}`, { method: "POST", body: JSON.stringify(body) });
}

export function onState(listener) {
  listeners.push(listener);
}

export async function refreshState() {
  Object.assign(state, await get("state"));
  for (const listener of listeners) listener();
}

async function request(url, options) {
  const headers = { "Content-Type": "application/json", "X-Pile": state.pile };
  const response = await fetch(url, { headers, ...options }).catch(() => {
    throw new Error("thetakit does not answer. If it has stopped, run the same command again.");
  });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  throw new Error(typeof answer.detail === "string" ? answer.detail : `thetakit answered ${response.status}.`);
}
