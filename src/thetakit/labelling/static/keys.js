// The commands, by key and by button.

import { giveLabel, giveStatus, proceed, undo } from "./changes.js";
import { openPicker } from "./classes.js";
import { $ } from "./dom.js";
import * as grid from "./grid.js";
import { classOfKey } from "./palette.js";
import { enqueue } from "./queue.js";
import * as views from "./views.js";
import { isMagnified, isZoomed, magnify, toggleZoom } from "./zoom.js";

const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

const COMMANDS = {
  keep: () => views.view === "review" && giveStatus("kept"),
  skip: () => giveStatus("skipped"),
  exclude: () => giveStatus("excluded"),
  zoom: toggleZoom,
  alike,
  undo,
  // Behind the zoom, the other pictures are out of sight.
  proceed: (event) => (isZoomed() ? toggleZoom() : proceed(event.shiftKey ? -1 : 1)),
};

const KEYS = {
  k: COMMANDS.keep,
  s: COMMANDS.skip,
  x: COMMANDS.exclude,
  " ": COMMANDS.zoom,
  l: COMMANDS.alike,
  z: COMMANDS.undo,
  enter: COMMANDS.proceed,
  delete: () => giveLabel(null),
  backspace: () => giveLabel(null),
  escape: () => (grid.hasSelection() || views.view !== "alike" ? grid.deselect() : enqueue(views.nextScreen)),
  n: () => $("#new-class input").focus(),
  "/": openPicker,
  "?": () => $("#help").showModal(),
  "+": () => resize(1),
  "=": () => resize(1),
  "-": () => resize(-1),
  "[": () => enqueue(() => views.openBeside(-1)),
  "]": () => enqueue(() => views.openBeside(1)),
};

function alike() {
  const card = grid.current();
  $("#zoom").close();
  if (card) enqueue(() => views.openAlike(card));
}

function resize(step) {
  if (isZoomed()) return magnify(step > 0);
  grid.resize(step);
  enqueue(views.reload);
}

function commandOf(event) {
  // Some layouts, such as the French, have other signs on the row of digits.
  const isSign = event.shiftKey && event.key.toLowerCase() in KEYS;
  const key = (!isSign && event.code.match(/^Digit(\d)$/)?.[1]) || event.key.toLowerCase();
  if (event.altKey) return null;
  if (event.ctrlKey || event.metaKey) return { a: !isZoomed() && grid.selectAll, z: undo }[key];
  if (key in ARROWS) return !isMagnified() && (() => grid.move(...ARROWS[key], event.shiftKey && !isZoomed()));
  // A key that is held down would label pictures faster than anyone can look at them.
  if (event.repeat) return null;
  if (key === "escape" && isZoomed()) return null;
  if ((key === "enter" || key === " ") && event.target.closest("button, a")) return null;
  const name = classOfKey(key);
  return name === undefined ? KEYS[key] : () => giveLabel(name);
}

export function listenToKeys() {
  addEventListener("keydown", (event) => {
    if ($("dialog[open]:not(#zoom)")) return;
    if (event.target.closest("input, select")) {
      if (event.key === "Escape") $("#grid").focus();
      return;
    }
    const command = commandOf(event);
    if (!command) return;
    event.preventDefault();
    command(event);
  });
  addEventListener("click", (event) => COMMANDS[event.target.closest("[data-command]")?.dataset.command]?.(event));
  $("#larger").onclick = KEYS["+"];
  $("#smaller").onclick = KEYS["-"];
  $("#help-button").onclick = KEYS["?"];
}
