// What the person can do to the labels and the classes, and the way back from each.

import { isDoubted, isOpen, isProposed } from "./card.js";
import { $, counted } from "./dom.js";
import * as grid from "./grid.js";
import { enqueue, hasUnsaved, save, toast } from "./queue.js";
import { post, refreshState } from "./server.js";
import * as views from "./views.js";

// This tab's steps, the latest last. Their tickets outlast a reload, and their screens do not.
const steps = JSON.parse(sessionStorage.getItem("tickets") ?? "[]").map((ticket) => ({ ticket }));
// The cards whose change is on its way to the disk.
const pending = new Set();
// While the next screen loads, a key would land on a picture that the person has finished with.
let isLeaving = false;

export const giveLabel = (name) => changeChosen((cards) => postLabels(cards, () => name));
export const giveStatus = (status) => changeChosen((cards) => postStatus(cards, status));

export const addClass = (name) => changeClasses("classes", { name });
export const renameClass = (name, new_name) => changeClasses("classes/rename", { name, new_name });
export const removeClass = (name) => changeClasses("classes/remove", { name });

// Accept what the screen still proposes, or keep what it still doubts, and go on.
export function proceed(step) {
  // A correction that was not saved has left its wrong proposal on the screen.
  if (hasUnsaved()) return $("#failure-retry").focus();
  const shown = grid.cards;
  const isReview = views.view === "review";
  const waits = isReview ? isDoubted : isProposed;
  const some = shown.filter((card) => waits(card) && !pending.has(card));
  if (isLeaving || (some.length && !grid.ensureSeen(some))) return;
  const send = (cards) => {
    // News of another tab's decisions may have arrived while this request waited for its turn.
    const still = cards.filter(waits);
    return isReview ? postStatus(still, "kept") : postLabels(still, (card) => card.suggested);
  };
  const leave = () => grid.cards === shown && views.nextScreen(step);
  isLeaving = true;
  (some.length ? change(some, send, leave) : enqueue(leave)).finally(() => (isLeaving = false));
}

export function undo() {
  enqueue(async () => {
    const step = steps.at(-1);
    if (!step) return toast("There is nothing to undo.");
    const { undone } = await post("undo", { ticket: step.ticket });
    // A step is out of reach after a restart or an edit of the file, and then so are those before it.
    steps.length = undone ? steps.length - 1 : 0;
    storeSteps();
    await refreshState();
    await (step.screen && undone ? views.restore(step.screen) : views.refreshCards());
    toast(undone ? "Undone." : "That step can no longer be undone. Change the labels under Browse.");
  });
}

function changeChosen(send) {
  const cards = grid.chosen();
  if (!cards.length || isLeaving) return;
  change(cards, send);
  grid.advance((card) => !pending.has(card) && (views.view === "browse" || isOpen(card) || isDoubted(card)));
}

function change(cards, send, then = () => {}) {
  const screen = views.snapshot();
  cards.forEach((card) => pending.add(card));
  const release = () => cards.forEach((card) => pending.delete(card));
  return save(
    () => send(cards).finally(release),
    (answer) => {
      remember(answer.ticket, screen);
      views.updateCards(answer.cards);
      if (answer.conflicts.length) {
        toast(`Left alone, because changed elsewhere meanwhile: ${counted(answer.conflicts.length, "picture")}.`);
      }
      return then();
    },
  );
}

// The server leaves a picture alone if it no longer stands as this tab shows it.
const asShown = (cards) => byId(cards, (card) => [card.label ?? "", card.status]);
const postStatus = (cards, status) => post("status", { status, shown: asShown(cards) });

function postLabels(cards, labelOf) {
  return post("labels", { labels: byId(cards, labelOf), shown: asShown(cards), reviewed: cards.some((card) => card.doubt) });
}

function byId(cards, valueOf) {
  return Object.fromEntries(cards.map((card) => [card.id, valueOf(card)]));
}

function changeClasses(route, body) {
  const screen = views.snapshot();
  const then = (answer) => {
    remember(answer.ticket, screen);
    return route === "classes" ? views.refreshCards() : views.reload();
  };
  return save(() => post(route, body), then);
}

function remember(ticket, screen) {
  steps.push({ ticket, screen });
  storeSteps();
}

function storeSteps() {
  sessionStorage.setItem("tickets", JSON.stringify(steps.slice(-200).map((step) => step.ticket)));
  $("#undo").disabled = !steps.length;
}

storeSteps();
