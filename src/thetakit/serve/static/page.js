"use strict";
// Names of files and classes are other people's text, so they only ever become text nodes.

const MOST_CLASSES = 5;
const MOST_ROWS = 200;
const takesPictures = document.body.dataset.pictures === "true";
const maxUpload = Number(document.body.dataset.maxUpload);
const drop = document.getElementById("drop");
const input = drop.querySelector("input");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const notice = (text) => element("p", { className: "notice" }, text);
const shown = (value) => (typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(5)) : value ?? "");

function pictureResult(row) {
  const parts = [element("h2", {}, row.prediction === null ? "No prediction" : String(shown(row.prediction)) || "No label")];
  if (row.unfamiliar) parts.push(notice("This picture is unlike those that the model learnt from. Do not rely on the answer."));
  const chances = Object.entries(row).filter(([column, value]) => column.startsWith("p_") && value !== null);
  for (const [column, value] of chances.sort((a, b) => b[1] - a[1]).slice(0, MOST_CLASSES)) {
    const name = element("span", {}, column.slice(2));
    const percent = element("span", {}, `${Math.round(100 * value)}%`);
    parts.push(element("div", { className: "chance" }, name, element("progress", { value }), percent));
  }
  return parts;
}

function tableResult(rows) {
  const columns = Object.keys(rows[0]);
  const line = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, String(shown(cell)))));
  const lines = rows.slice(0, MOST_ROWS).map((row) => line("td", columns.map((column) => row[column])));
  const table = element("div", { className: "rows" }, element("table", {}, line("th", columns), ...lines));
  if (rows.length <= MOST_ROWS) return [table];
  return [table, element("p", { className: "quiet" }, `These are the first ${MOST_ROWS} of ${rows.length} rows.`)];
}

async function resultFor(file) {
  if (file.size > maxUpload * 1e6) return [notice(`The file is larger than the limit of ${maxUpload} MB.`)];
  const body = new FormData();
  body.append("file", file);
  try {
    const response = await fetch("predict", { method: "POST", body });
    const answer = await response.json();
    if (!response.ok) return [notice(answer.detail)];
    if (takesPictures) return pictureResult(answer.predictions[0]);
    return [...(answer.warnings ?? []).map((warning) => notice(warning.message)), ...tableResult(answer.predictions)];
  } catch {
    return [notice("The server did not answer. Check that it is still running.")];
  }
}

async function send(files) {
  for (const file of files) {
    const name = element("p", { className: "quiet" }, file.name);
    const text = element("div", {}, name, "Working…");
    const card = element("article", {}, text);
    if (takesPictures) {
      // A browser cannot show every format that the model can read.
      card.prepend(element("img", { src: URL.createObjectURL(file), alt: "", onerror: (event) => event.target.remove() }));
    }
    document.getElementById("results").prepend(card);
    text.replaceChildren(name, ...(await resultFor(file)));
  }
}

input.addEventListener("change", () => {
  send([...input.files]);
  input.value = "";
});
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  drop.classList.add("over");
});
document.addEventListener("dragleave", () => drop.classList.remove("over"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  send([...event.dataTransfer.files]);
});
