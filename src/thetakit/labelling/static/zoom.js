// The picture under the cursor, as large as the window allows.

import { caption, isProposed } from "./card.js";
import { $ } from "./dom.js";
import * as grid from "./grid.js";
import { paint } from "./palette.js";
import { pictureUrl } from "./server.js";

const SIDE = 4096;
const dialog = $("#zoom");
const frame = $("#zoom-frame");
let shown = null;

export const isZoomed = () => dialog.open;

export function toggleZoom() {
  if (dialog.open) return dialog.close();
  if (!grid.current()) return;
  // A key must label the picture that is seen, and no others behind it.
  dialog.showModal();
  grid.deselect();
}

// `x` and `y` are the place to look at, as shares of the frame.
export function magnify(on, x = 0.5, y = 0.5) {
  frame.classList.toggle("magnified", on);
  frame.scrollTo(x * frame.scrollWidth - frame.clientWidth / 2, y * frame.scrollHeight - frame.clientHeight / 2);
}

export const isMagnified = () => dialog.open && frame.classList.contains("magnified");

function draw() {
  const card = grid.current();
  if (!dialog.open) return;
  if (!card) return dialog.close();
  $("#zoom-name").textContent = card.id;
  $("#zoom-label").textContent = caption(card);
  paint($("#zoom-label"), card.label ?? (isProposed(card) ? card.suggested : null));
  $("#zoom-label").classList.toggle("labelled", Boolean(card.label));
  if (shown === card.id) return;
  shown = card.id;
  // Otherwise the last picture would stay in view, under this one's name, until this one has loaded.
  frame.firstChild.removeAttribute("src");
  frame.firstChild.src = pictureUrl(card.id, SIDE);
  magnify(false);
}

frame.onclick = (event) => {
  const { left, top, width, height } = frame.getBoundingClientRect();
  magnify(!isMagnified(), (event.clientX - left) / width, (event.clientY - top) / height);
};
$("#grid").addEventListener("redraw", draw);
dialog.addEventListener("close", grid.redraw);
$("#grid").ondblclick = toggleZoom;
