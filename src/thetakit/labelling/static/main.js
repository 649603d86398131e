// Starts the page, and keeps it in step with the server.

import { drawClasses } from "./classes.js";
import { $, $$ } from "./dom.js";
import * as grid from "./grid.js";
import { listenToKeys } from "./keys.js";
import { drawProgress } from "./progress.js";
import { clearFailure, enqueue, isIdle, showFailure } from "./queue.js";
import { drawScore } from "./score.js";
import { onState, refreshState, state } from "./server.js";
import { drawTraining } from "./training.js";
import * as views from "./views.js";

const POLL_MILLISECONDS = 1000;
let scored = null;
let isCutOff = false;

// Another tab or a spreadsheet may change the labels, and the embedding and the training go on by themselves.
async function poll() {
  const { revision, embedding } = state;
  try {
    await refreshState();
    const hasNews = state.revision !== revision || state.embedding.stage !== embedding?.stage;
    if (isCutOff || (hasNews && !grid.cards.length)) await views.reload();
    else if (hasNews) await views.refreshCards();
    if (isCutOff) clearFailure();
    isCutOff = false;
  } catch (error) {
    isCutOff = true;
    showFailure(error, "Nothing can be saved now.");
  }
}

// The score is asked for only in a pause, so that it never holds up a label.
async function keepUp() {
  if (isIdle() && !document.hidden) {
    await enqueue(poll);
    const basis = `${state.revision} ${state.embedding?.stage} ${state.embedding?.done}`;
    if (!isCutOff && isIdle() && basis !== scored) await drawScore().then(() => (scored = basis), console.warn);
  }
  setTimeout(keepUp, POLL_MILLISECONDS);
}

for (const draw of [drawProgress, drawClasses, drawTraining, views.drawFilter]) onState(draw);
listenToKeys();

for (const button of $$("[data-view]")) button.onclick = () => enqueue(() => views.open(button.dataset.view));
for (const button of $$("[data-close]")) button.onclick = () => button.closest("dialog").close();
for (const dialog of $$("dialog")) dialog.onclose = () => $("#grid").focus();
$("#order").onchange = () => enqueue(() => views.open("label"));
// A choice with the pointer is final, and the keys should work on the pictures again.
for (const select of $$("select")) select.addEventListener("change", () => select.matches(":hover") && $("#grid").focus());
$("#filter").onchange = $("#search").oninput = () => enqueue(() => views.open("browse"));
addEventListener("resize", () => state.revision === null || grid.fit());

// After a click, Enter and Space should work on the pictures again, and not press the same button.
addEventListener("click", (event) => {
  if (event.target.closest("button") && !event.target.closest("dialog") && !$("dialog[open]")) {
    if (event.detail > 0 || event.target.closest("[data-view]")) $("#grid").focus({ preventScroll: true });
  }
});

$("#grid").focus();
keepUp();
