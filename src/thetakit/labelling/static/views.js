// What the grid shows: the next pictures to label, the review, any of the pictures, or one's look-alikes.

import { isDoubted, isProposed } from "./card.js";
import { $, $$, counted, element, number } from "./dom.js";
import * as grid from "./grid.js";
import { get, post, state } from "./server.js";

const TABS = ["label", "review", "browse"];
const FILTERS = { all: "All pictures", check: "The check set", skipped: "Skipped", excluded: "Excluded" };

export let view = TABS.find((name) => `#${name}` === location.hash) ?? "label";
// How many cards the view has in all, and where the screenful starts among them.
let total = 0;
let start = 0;
let underAlike = null;

const VIEWS = {
  label: {
    fetch: (n) => get("screen", { n, order: $("#order").value }),
    title: () => (grid.cards.some((card) => card.suggested) ? "Correct the proposals, then accept" : "Label these pictures"),
    hint() {
      if (!state.classes.length) return "Start by naming a class: press N. Each class gets a key.";
      if (grid.cards.some((card) => card.suggested)) return "A name with a question mark is only a proposal. Point at a wrong one and press its class’s key.";
      return "Point at a picture or use the arrows, and press its class’s key.";
    },
    empty: () => ["Nothing is left to label", "Look over the labels under Review, and then train a model. Skipped pictures are under Browse."],
    proceed: () => (grid.cards.some(isProposed) ? `Accept ${number(grid.cards.filter(isProposed).length)}` : "Next"),
  },
  review: {
    fetch: (n) => get("review", { n }),
    title: () => (total ? `${counted(total, "picture")} worth a second look` : "Review"),
    hint: () => "These labels look wrong, or their pictures are unusual. Keep, change or exclude each.",
    empty() {
      if (state.embedding.stage !== "done") return ["The review is not ready", "It needs all the pictures to be embedded."];
      return ["Nothing looks wrong", "No label is contradicted by the others, and no picture stands out."];
    },
    proceed: () => (grid.cards.some(isDoubted) ? `Keep ${number(grid.cards.filter(isDoubted).length)}` : "Next"),
  },
  browse: {
    fetch(n, from) {
      const [show, label] = JSON.parse($("#filter").value);
      return get("browse", { n, start: from, show, label, search: $("#search").value });
    },
    title: () => (total ? `${number(start + 1)}–${number(start + grid.cards.length)} of ${number(total)}` : "Browse"),
    hint: () => "Any label can be changed here. Shift and Enter go back a page.",
    empty: () => ["No such pictures", "Choose others above."],
    proceed: () => (start + grid.cards.length < total ? "Next" : "First page"),
  },
  alike: {
    fetch: (n) => get("alike", { n, id: underAlike.id }),
    title: () => `Pictures like ${underAlike.id.split("/").pop()}`,
    hint: () => "The nearest come first. Select a range with Shift, and press its class’s key.",
    empty: () => ["No look-alikes yet", "This picture has not been embedded."],
    proceed: () => "Back",
  },
};

export async function open(name, from = 0) {
  const answer = await VIEWS[name].fetch(grid.fit(), from);
  view = name;
  start = from;
  total = answer.total;
  if (TABS.includes(name)) history.replaceState(null, "", `#${name}`);
  grid.show(answer.cards);
}

export const reload = () => open(view, start);
export const openBeside = (step) => open(TABS.at((TABS.indexOf(tab()) + step) % TABS.length));

export function openAlike(card) {
  underAlike = { id: card.id, screen: view === "alike" ? underAlike.screen : snapshot() };
  return open("alike");
}

export function openClass(name) {
  $("#filter").value = JSON.stringify(["class", name]);
  $("#search").value = "";
  return open("browse");
}

export function nextScreen(step = 1) {
  if (view === "alike") return restore(underAlike.screen);
  if (view !== "browse") return open(view);
  const from = Math.max(0, start + (step > 0 ? grid.cards.length : -grid.fit()));
  return open(view, from < total ? from : 0);
}

export const snapshot = () => ({ view, total, start, underAlike, cards: grid.cards });

export async function restore(screen) {
  ({ view, total, start, underAlike } = screen);
  if (screen.cards !== grid.cards) grid.show(screen.cards);
  await refreshCards();
}

// The same pictures in the same places, with the labels that they have now.
export async function refreshCards() {
  const ids = grid.cards.map((card) => card.id);
  updateCards((await post("cards", { ids })).cards);
}

export function updateCards(fresh) {
  const byId = new Map(fresh.map((card) => [card.id, card]));
  for (const card of grid.cards) {
    const { label, status, check } = byId.get(card.id) ?? card;
    Object.assign(card, { label, status, check });
    if (!state.classes.some(({ name }) => name === card.suggested) || check) card.suggested = null;
  }
  grid.redraw();
}

export function drawFilter() {
  const filters = [
    ...Object.entries(FILTERS).map(([show, title]) => [title, [show, ""]]),
    ...state.classes.map(({ name }) => [name, ["class", name]]),
  ];
  const options = filters.map(([title, value]) => element("option", { value: JSON.stringify(value) }, title));
  const values = (some) => [...some].map((option) => option.value).join();
  const filter = $("#filter");
  if (values(options) === values(filter.options)) return;
  const before = filter.value;
  filter.replaceChildren(...options);
  if (options.some((option) => option.value === before)) filter.value = before;
}

const tab = () => (view === "alike" ? underAlike.screen.view : view);

function drawFrame() {
  const { title, hint, empty, proceed } = VIEWS[view];
  $("#view-title").textContent = title();
  $("#view-hint").textContent = hint();
  $("#proceed span").textContent = proceed();
  $("#empty").hidden = grid.cards.length > 0;
  [$("#empty h3").textContent, $("#empty p").textContent] = empty();
  for (const button of $$("[data-view]")) button.ariaCurrent = button.dataset.view === tab() ? "page" : null;
  for (const control of $$("[data-for]")) control.hidden = !control.dataset.for.split(" ").includes(view);
}

$("#grid").addEventListener("redraw", drawFrame);
