// A file's predictions beside its own columns, a page at a time, with a download.

import { SURE, actionButton, element, model, notice, percent, quiet, shown, upload } from "./common.js";

const ROWS_A_PAGE = 1000;
const count = (number) => number.toLocaleString("en");

export async function result(file) {
  const { columns, predictions, warnings = [] } = await (await upload("predict?inputs=true", file)).json();
  const tools = element("div", { className: "tools" }, downloadButton(file));
  const body = element("tbody", {});
  const head = element("thead", {}, element("tr", {}, ...columns.map((column) => element("th", {}, column))));
  const box = element("div", { className: "rows", tabIndex: 0 }, element("table", {}, head, body));
  const showRows = (first) => {
    body.replaceChildren(...predictions.slice(first, first + ROWS_A_PAGE).map((row) => line(row, columns)));
    box.scrollTop = 0;
  };
  showRows(0);
  if (predictions.length > ROWS_A_PAGE) tools.append(...pager(predictions.length, showRows));
  const hint = quiet("");
  new ResizeObserver(() => {
    hint.textContent = box.scrollWidth > box.clientWidth ? "Scroll sideways for more columns →" : "";
  }).observe(box);
  return element(
    "div",
    {},
    element("h2", {}, `${count(predictions.length)} ${predictions.length === 1 ? "row" : "rows"}`),
    element("p", {}, summary(predictions, columns)),
    ...warnings.map((warning) => notice(warning.message)),
    tools,
    hint,
    box,
  );
}

function line(row, columns) {
  const isShare = (column) => typeof row[column] === "number" && (column === "confidence" || column.startsWith("p_"));
  const cells = columns.map((column) => {
    if (column === "prediction") return element("td", { className: "prediction" }, shown(row.prediction ?? "–"));
    return element("td", {}, isShare(column) ? percent(row[column]) : shown(row[column]));
  });
  return element("tr", { className: model.classes && row.confidence < SURE ? "doubtful" : "" }, ...cells);
}

function summary(predictions, columns) {
  if (model.kind === "forecast") return "These steps follow your file. From low to high is each one's prediction interval.";
  const sentences = ["Your own columns follow the model's, and “row” is the number of the row in your file."];
  if (!model.classes) {
    if (columns.includes("low")) sentences.push("From low to high is the 95% interval of each prediction.");
    return sentences.join(" ");
  }
  const empty = predictions.filter((row) => row.prediction === null).length;
  const unsure = predictions.filter((row) => row.prediction !== null && row.confidence < SURE).length;
  if (unsure) sentences.push(`The model is less than ${100 * SURE}% sure of ${count(unsure)}, shown in orange.`);
  if (empty) sentences.push(`It is too unsure to answer for ${count(empty)}.`);
  return sentences.join(" ");
}

function pager(total, showRows) {
  let first = 0;
  const place = element("span", {});
  const back = element("button", { type: "button", onclick: () => turn(-1) }, "Previous");
  const on = element("button", { type: "button", onclick: () => turn(1) }, "Next");
  function turn(pages) {
    first += pages * ROWS_A_PAGE;
    const last = Math.min(first + ROWS_A_PAGE, total);
    place.textContent = `${count(first + 1)} to ${count(last)}`;
    back.disabled = first === 0;
    on.disabled = last === total;
    if (pages) showRows(first);
  }
  turn(0);
  return [back, place, on];
}

// The server writes the file, so that it is what `thetakit predict` writes: in full precision, and safe in a spreadsheet.
function downloadButton(file) {
  return actionButton("Download as CSV", async () => {
    const content = await (await upload("predict?inputs=true&format=csv", file)).blob();
    // Excel reads UTF-8 only after this mark.
    const href = URL.createObjectURL(new Blob(["\uFEFF", content], { type: "text/csv" }));
    element("a", { href, download: `${file.name.replace(/\.[^.]*$/, "")}-predictions.csv` }).click();
  });
}
