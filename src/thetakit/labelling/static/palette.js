// Each class has a key and a colour, both by its place in the list.

import { state } from "./server.js";

// The digits, and then the letters that are no command.
const KEYS = [..."1234567890qwertyuiopadfghjcvbm"];
const HUES = [258, 50, 155, 325, 205, 15, 125, 290, 85, 355];

const placeOf = (name) => state.classes.findIndex((each) => each.name === name);

export const keyOf = (name) => KEYS[placeOf(name)]?.toUpperCase() ?? "";
export const classOfKey = (key) => state.classes[KEYS.indexOf(key)]?.name;

export function paint(node, name) {
  const place = placeOf(name);
  node.classList.toggle("coloured", place >= 0);
  node.style.setProperty("--hue", HUES[place % HUES.length] + 14 * Math.floor(place / HUES.length));
  return node;
}
