// A card for each picture: the prediction, how sure it is in words, and the likeliest classes.

import { SURE, actionButton, element, model, notice, percent, quiet, shown, upload } from "./common.js";

const MOST_CLASSES = 5;

export function preview(file) {
  // A browser cannot show every format that the model can read.
  const onerror = (event) => event.target.remove();
  return element("img", { src: URL.createObjectURL(file), alt: "", loading: "lazy", onerror });
}

export async function result(file) {
  const answer = await (await upload("predict", file)).json();
  const [row] = answer.predictions;
  const parts = model.classes ? classResult(row) : numberResult(row);
  const warnings = (answer.warnings ?? []).filter((warning) => warning.code !== "unfamiliar");
  if (row.unfamiliar) {
    parts.push(notice("This picture is unlike those that the model learnt from, so no answer can be relied on."));
  }
  parts.push(...warnings.map((warning) => notice(warning.message)), mapButton(file));
  const doubtful = row.prediction === null || row.unfamiliar || isUnsure(row);
  return element("div", { className: doubtful ? "doubtful" : "" }, ...parts);
}

function numberResult(row) {
  const parts = [element("h2", {}, shown(row.prediction))];
  if ("low" in row) parts.push(element("p", {}, `Its 95% interval is ${shown(row.low)} to ${shown(row.high)}.`));
  return parts;
}

function classResult(row) {
  const chances = model.classes.map((name) => ({ name, value: row[`p_${name}`] })).sort((a, b) => b.value - a.value);
  // The prediction may be a number or a truth value, so its class is found by its probability.
  const isChosen = ({ value }) =>
    row.prediction !== null && (model.task === "multilabel" ? value >= (model.threshold ?? 0.5) : value === row.confidence);
  const bars = chances
    .filter((chance, rank) => rank < MOST_CLASSES || isChosen(chance))
    .map((chance) =>
      element(
        "div",
        { className: isChosen(chance) ? "chance chosen" : "chance" },
        element("span", {}, chance.name),
        element("progress", { value: chance.value }),
        element("span", {}, percent(chance.value)),
      ),
    );
  const name = row.prediction === null ? "No prediction" : shown(row.prediction).replaceAll(";", "; ") || "No label";
  // A class that passed its threshold is meant to be called at a low probability.
  const doubted = row.unfamiliar || (isUnsure(row) && !isSought(row));
  const heading = row.prediction !== null && doubted ? `Unsure: perhaps ${name}` : name;
  return [element("h2", {}, heading), element("p", {}, reading(row)), ...bars];
}

const isUnsure = (row) => row.confidence < SURE;
const hasThreshold = () => model.task === "classification" && model.threshold !== null;
const isSought = (row) => hasThreshold() && row[`p_${model.positive}`] >= model.threshold;

function reading(row) {
  const sure = percent(row.confidence);
  if (row.prediction === null) {
    if (row.confidence >= model.min_confidence) return "This server does not answer for unfamiliar pictures.";
    return `The model is only ${sure} sure, and this server answers from ${percent(model.min_confidence)} up.`;
  }
  if (hasThreshold()) {
    const side = isSought(row) ? "reaches" : "is below";
    const chance = percent(row[`p_${model.positive}`]);
    return `The chance of ${model.positive} is ${chance}, which ${side} the threshold of ${percent(model.threshold)}.`;
  }
  const only = isUnsure(row) ? "only " : "";
  if (model.task === "multilabel") return `The model is ${only}${sure} sure of its least certain yes or no.`;
  return `The model is ${only}${sure} sure.`;
}

function mapButton(file) {
  return actionButton("Show the evidence", async (button) => {
    const src = URL.createObjectURL(await (await upload("explain", file)).blob());
    const map = element("img", { className: "map", src, alt: "The picture under a map of the evidence" });
    button.replaceWith(map, quiet("Orange marks the parts that counted most. A dark margin is one that the model did not see."));
  });
}
