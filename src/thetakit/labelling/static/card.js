// One picture in the grid, with its label or what the model proposes.

import { element, percent } from "./dom.js";
import { paint } from "./palette.js";
import { pictureUrl } from "./server.js";

const STATUS_WORDS = { skipped: "Skipped", excluded: "Excluded" };

export const isOpen = (card) => !card.label && !card.status;
export const isProposed = (card) => isOpen(card) && Boolean(card.suggested) && !card.doubt;
export const isDoubted = (card) => Boolean(card.doubt) && Boolean(card.label) && card.status !== "kept";

export function caption(card) {
  if (card.label) return card.label;
  if (card.status) return STATUS_WORDS[card.status];
  if (isProposed(card)) return `${card.suggested}?`;
  return card.check ? "Check" : "No label";
}

// Whether one key should label both.
export const goTogether = (first, second) =>
  first.group !== null && first.group === second.group && first.suggested === second.suggested;

export function buildCard(card, side, hasRelatives) {
  const picture = element("img", { src: pictureUrl(card.id, side), alt: "", draggable: false });
  const frame = element("div", { className: "frame" }, picture);
  picture.onerror = () => picture.replaceWith(element("span", { className: "quiet small" }, "Cannot be shown"));
  const notes = [hasRelatives && "related", card.files > 1 && `${card.files} identical files`].filter(Boolean);
  if (notes.length) frame.append(element("span", { className: "note" }, notes.join(", ")));
  frame.append(element("div", { className: "tools", ariaHidden: "true" }, tool("zoom", "Zoom"), tool("alike", "Look-alikes")));
  const band = element("div", { className: "band" }, element("b"), element("span"));
  return element("div", { role: "option", title: card.id }, band, frame);
}

export function updateCard(node, card) {
  const [name, remark] = node.firstChild.children;
  name.textContent = caption(card);
  remark.textContent = remarkOn(card);
  node.classList.add("card");
  node.classList.toggle("labelled", Boolean(card.label) && !isDoubted(card));
  node.classList.toggle("doubted", isDoubted(card));
  node.classList.toggle("set-aside", card.status in STATUS_WORDS);
  node.ariaLabel = `${card.id}: ${name.textContent} ${remark.textContent}`;
  paint(node, card.label ?? (isProposed(card) ? card.suggested : null));
}

function remarkOn(card) {
  if (isDoubted(card) && card.doubt === "outlier") return "unusual";
  if (isDoubted(card)) return card.suggested ? `or ${card.suggested}?` : "look again";
  if (isProposed(card)) return card.confidence === null ? "" : percent(card.confidence);
  if (card.check) return isOpen(card) ? "you decide" : "check";
  return "";
}

// For the pointer only: the keyboard has Space and L.
function tool(command, title) {
  const made = element("span", {}, title);
  made.dataset.command = command;
  return made;
}
