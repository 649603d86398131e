// One picture in the grid, with its label or what the model proposes.

import { counted, element, percent } from "./dom.js";
import { paint } from "./palette.js";
import { pictureUrl } from "./server.js";

const RELATIVES_SHOWN = 3;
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

export function buildCard(card, side) {
  const picture = element("img", { src: pictureUrl(card.id, side), alt: "", draggable: false });
  const frame = element("div", { className: "frame" }, picture);
  picture.onerror = () => picture.replaceWith(element("span", { className: "quiet small" }, "Cannot be shown"));
  if (card.relatives.length) frame.append(relatives(card));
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

function relatives(card) {
  const small = card.relatives.slice(0, RELATIVES_SHOWN).map((id) => element("img", { src: pictureUrl(id, 96), alt: "" }));
  const title = `With ${counted(card.relatives.length, "related picture")}. Press L to see them and label them apart.`;
  return element("div", { className: "relatives", title }, ...small, `+${card.relatives.length}`);
}
