// The person's actions run one at a time, in their order, and the page says how each one ended.

import { $ } from "./dom.js";
import { refreshState } from "./server.js";

const TOAST_MILLISECONDS = 5000;
let last = Promise.resolve();
let waiting = 0;
let unsaved = [];
let toastTimer;

export const isIdle = () => waiting === 0;
export const hasUnsaved = () => unsaved.length > 0;

export function enqueue(action) {
  waiting += 1;
  last = last
    .then(action)
    .catch(showFailure)
    .finally(() => (waiting -= 1));
  return last;
}

// `change` writes to the labels file. If it fails, it is kept for another try, and `then` does not run.
export function save(change, then = () => {}) {
  return enqueue(async () => {
    showSaved("saving", "Saving…");
    let answer;
    try {
      answer = await change();
    } catch (error) {
      unsaved.push([change, then]);
      showFailure(error);
      showSaved("failed", "Not saved");
      return;
    }
    if (unsaved.length) showSaved("failed", "Not saved");
    else showSaved("saved", "Saved");
    await refreshState();
    await then(answer);
  });
}

export function showFailure(error, title = "That did not work.") {
  const lost = unsaved.length > 1 ? `${unsaved.length} changes were not saved.` : "That was not saved.";
  $("#failure-title").textContent = unsaved.length ? lost : title;
  $("#failure-text").textContent = error.message;
  $("#failure-retry").hidden = !unsaved.length;
  $("#failure").hidden = false;
}

// Word of a change that was not saved stays until the person has acted on it.
export function clearFailure() {
  $("#failure").hidden = !unsaved.length;
}

export function toast(text) {
  $("#toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => ($("#toast").textContent = ""), TOAST_MILLISECONDS);
}

function showSaved(kind, text) {
  Object.assign($("#saved"), { className: kind, textContent: text });
}

function takeUnsaved() {
  const taken = unsaved;
  unsaved = [];
  clearFailure();
  showSaved("", "");
  $("#grid").focus();
  return taken;
}

$("#failure-retry").onclick = () => takeUnsaved().forEach(([change, then]) => save(change, then));
$("#failure-dismiss").onclick = takeUnsaved;
addEventListener("beforeunload", (event) => unsaved.length && event.preventDefault());
