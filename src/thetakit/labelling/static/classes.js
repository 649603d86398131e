// The list of classes, and the dialogs that pick, rename, merge and remove them.

import { addClass, giveLabel, removeClass, renameClass } from "./changes.js";
import { $, counted, element, number } from "./dom.js";
import { keyOf, paint } from "./palette.js";
import { enqueue } from "./queue.js";
import { state } from "./server.js";
import { openClass } from "./views.js";

const MATCHES_SHOWN = 8;
const picker = $("#picker");
const editor = $("#class-editor");
let drawn = "";

const named = (text) => state.classes.find(({ name }) => name === text.trim());
const key = (name) => paint(element("kbd", { className: "class-key" }, keyOf(name)), name);

export function drawClasses() {
  // Drawing anew would take the keyboard's focus away.
  if (drawn === (drawn = JSON.stringify(state.classes))) return;
  const most = Math.max(1, ...state.classes.map(({ count }) => count));
  $("#classes").replaceChildren(...state.classes.map((each) => classRow(each, most)));
  $("#class-names").replaceChildren(...state.classes.map(({ name }) => element("option", { value: name })));
  $("#quick-classes").replaceChildren(
    ...state.classes.map(({ name }) => labelButton(name)),
    element("button", { onclick: openPicker }, state.classes.length ? "Other…" : "Name its class…"),
  );
}

export function openPicker() {
  picker.querySelector("form").reset();
  drawMatches();
  picker.showModal();
}

function labelButton(name) {
  return element("button", { title: name, onclick: () => giveLabel(name) }, key(name), element("span", {}, name));
}

function classRow({ name, count, checks }, most) {
  const title = `${counted(count, "picture")}, ${number(checks)} of them in the check set. Show them.`;
  const browse = () => enqueue(() => openClass(name));
  const row = element(
    "li",
    {},
    labelButton(name),
    element("button", { className: "count", title, ariaLabel: `${name}: ${title}`, onclick: browse }, number(count)),
    element("button", { title: "Rename, merge or remove", ariaLabel: `Edit ${name}`, onclick: () => edit(name) }, "⋯"),
  );
  row.style.setProperty("--share", count / most);
  return paint(row, name);
}

function drawMatches() {
  const typed = picker.querySelector("input").value.trim();
  const place = (name) => name.toLowerCase().indexOf(typed.toLowerCase());
  const names = state.classes.map(({ name }) => name).filter((name) => place(name) >= 0);
  if (typed) names.sort((first, second) => place(first) - place(second) || first.length - second.length);
  const buttons = names.slice(0, MATCHES_SHOWN).map(labelButton);
  if (typed && !names.some((name) => name.toLowerCase() === typed.toLowerCase())) {
    const onclick = () => {
      addClass(typed);
      giveLabel(typed);
    };
    buttons.push(element("button", { onclick }, `Make the class “${typed}”`));
  }
  // Enter presses the form's first button.
  $("#picker-matches").replaceChildren(...buttons.map((button) => element("li", {}, button)));
}

function edit(name) {
  const input = editor.querySelector("input");
  const pictures = counted(named(name).count, "picture");
  $("#class-editor-title").textContent = `Edit “${name}”`;
  input.value = name;
  input.oninput = () => {
    const merges = input.value.trim() !== name && named(input.value);
    $("#rename-class").textContent = merges ? "Merge" : "Rename";
    $("#class-editor-hint").textContent = merges
      ? `Its ${pictures} will join “${merges.name}”. Z undoes that.`
      : `To merge it, type another class’s name. Removing it takes the label off ${pictures}. Z undoes either.`;
  };
  input.oninput();
  editor.querySelector("form").onsubmit = () => renameClass(name, input.value);
  $("#remove-class").onclick = () => {
    editor.close();
    removeClass(name);
  };
  editor.showModal();
  input.select();
}

picker.querySelector("input").oninput = drawMatches;

$("#new-class").onsubmit = (event) => {
  event.preventDefault();
  const name = $("#new-class input").value.trim();
  if (name) addClass(name);
  event.target.reset();
  $("#grid").focus();
};
