// The grid of pictures: its layout, the cursor and the selection.

import { buildCard, goTogether, isOpen, updateCard } from "./card.js";
import { $, clamp } from "./dom.js";
import { state } from "./server.js";

const grid = $("#grid");
// The side of a square with a picture's area.
const SIZES = [80, 105, 145, 200, 300, 520];
const GAP = 8;
const BAND = 26;
const LEAST_SCREENFUL = 4;

let size = clamp(Number(localStorage.getItem("size") ?? 2), 0, SIZES.length - 1);
let columns = 1;
let cursor = 0;
let anchor = 0;
let hovered = null;
const selected = new Set();
const seen = new Set();
const watcher = new IntersectionObserver(
  (entries) => entries.forEach((entry) => entry.intersectionRatio >= 0.6 && seen.add(entry.target)),
  { threshold: 0.6 },
);

export let cards = [];
export const current = () => cards[cursor];
export const chosen = () => (selected.size ? [...selected] : underCursor()).map((place) => cards[place]);
export const hasSelection = () => selected.size > 0;

// On the first of several related pictures, the cursor takes in the others. The zoom shows only one.
function underCursor() {
  const card = current();
  if (!card) return [];
  const run = [...cards.keys()].filter((place) => goTogether(card, cards[place]) && isOpen(cards[place]));
  return run[0] === cursor && !selected.size && !$("#zoom").open ? run : [cursor];
}

// Lays the grid out for the window, and returns how many pictures fit without scrolling.
export function fit() {
  const aspect = clamp(state.aspect, 0.6, 2);
  const { clientWidth, clientHeight } = $("#stage");
  const [width, height] = [clientWidth - GAP, clientHeight - GAP];
  // Whole rows fill the height, and a row is made lower only a little to fit one more.
  const rows = Math.max(1, Math.floor(height / (SIZES[size] / Math.sqrt(aspect) + BAND + GAP) + 0.35));
  const pictureHeight = Math.max(SIZES[0] / 2, Math.floor(height / rows) - BAND - GAP);
  columns = Math.max(1, Math.round(width / (pictureHeight * aspect + GAP)));
  grid.style.setProperty("--columns", columns);
  grid.style.setProperty("--picture-height", `${pictureHeight}px`);
  return columns * Math.max(rows, Math.ceil(LEAST_SCREENFUL / columns));
}

export function resize(step) {
  size = clamp(size + step, 0, SIZES.length - 1);
  localStorage.setItem("size", size);
}

export function show(shown) {
  const side = 128 * Math.ceil((devicePixelRatio * grid.clientWidth) / columns / clamp(state.aspect, 0.6, 1) / 128);
  cards = shown;
  watcher.disconnect();
  seen.clear();
  const hasRelatives = (card) => cards.some((other) => other !== card && goTogether(card, other));
  grid.replaceChildren(...cards.map((card) => buildCard(card, Math.min(side, 1024), hasRelatives(card))));
  [...grid.children].forEach((node, place) => {
    node.id = `card-${place}`;
    watcher.observe(node);
  });
  hovered = null;
  $("#stage").scrollTop = 0;
  moveTo(0);
}

export function redraw() {
  const marked = underCursor();
  [...grid.children].forEach((node, place) => {
    updateCard(node, cards[place]);
    node.classList.toggle("cursor", marked.includes(place));
    node.ariaSelected = String(selected.has(place));
  });
  grid.setAttribute("aria-activedescendant", grid.children[cursor]?.id ?? "");
  grid.dispatchEvent(new Event("redraw"));
}

// Nobody can vouch for a picture that was never in view. Returns whether all of `some` were; if not, goes to the next.
export function ensureSeen(some) {
  const unseen = some.map((card) => grid.children[cards.indexOf(card)]).find((node) => !seen.has(node));
  unseen?.scrollIntoView({ block: "start" });
  const isLoading = [...grid.querySelectorAll(".frame > img")].some((picture) => !picture.complete);
  return !unseen && !isLoading;
}

export function move(across, down, extend) {
  const place = cursor + across + down * columns;
  if (place >= 0 && place < cards.length) moveTo(place, extend);
  hovered = null;
  grid.children[cursor]?.scrollIntoView({ block: "nearest" });
}

// After a label, on to the next card that `waits` for one. A cursor that follows the pointer stays under it.
export function advance(waits) {
  const after = Math.max(cursor, ...selected);
  const next = cards.findIndex((card, place) => place > after && waits(card));
  if (hovered === cursor || next < 0) return moveTo(cursor);
  moveTo(next);
  grid.children[next].scrollIntoView({ block: "nearest" });
}

export function selectAll() {
  cards.forEach((_, place) => selected.add(place));
  redraw();
}

export const deselect = () => moveTo(cursor);

function moveTo(place, extend = false) {
  cursor = place;
  selected.clear();
  if (extend) {
    for (let each = Math.min(anchor, place); each <= Math.max(anchor, place); each += 1) selected.add(each);
  } else {
    anchor = place;
  }
  redraw();
}

const placeOf = (event) => [...grid.children].indexOf(event.target.closest(".card"));

grid.onpointermove = (event) => {
  const place = placeOf(event);
  const hasMoved = event.movementX || event.movementY;
  if (place < 0 || place === hovered || !hasMoved || selected.size || event.shiftKey) return;
  hovered = place;
  moveTo(place);
};

grid.onclick = (event) => {
  const place = placeOf(event);
  if (place < 0) return deselect();
  if (event.target.dataset.command) return moveTo(place);
  if (event.shiftKey) return moveTo(place, true);
  // A finger has no Ctrl key.
  const adds = event.ctrlKey || event.metaKey || event.pointerType === "touch";
  if (!adds) selected.clear();
  if (!selected.delete(place)) selected.add(place);
  cursor = anchor = hovered = place;
  redraw();
};
