// The dialog that trains a model on the labels, and links to its report and its predictions.

import { $, counted, element } from "./dom.js";
import { enqueue } from "./queue.js";
import { post, refreshState, state } from "./server.js";

export function drawTraining() {
  const { stage, problem, result } = state.training;
  const isRunning = stage === "running";
  const titles = { idle: "Train a model", running: "Training…", done: "The model is ready", failed: "Training failed" };
  $("#training-title").textContent = titles[stage];
  $("#train-button").textContent = isRunning ? "Training…" : "Train a model";
  $("#training-text").textContent = problem ?? (result ? outcome(result) : plan(isRunning));
  $("#training-bar").hidden = !isRunning;
  $("#training-warnings").replaceChildren(...(result?.warnings ?? []).map((text) => element("li", {}, text)));
  $("#training-links").hidden = !result;
  $("#training-predictions").hidden = !result?.predicted;
  $("#training-predictions").textContent = `Predictions for ${counted(result?.predicted ?? 0, "unlabelled picture")}`;
  $("#training-command").textContent = state.train_command;
  $("#training-start").textContent = stage === "idle" || isRunning ? "Train" : "Train again";
  $("#training-start").hidden = isRunning;
}

function plan(isRunning) {
  if (isRunning) return "You can close this and go on labelling.";
  const checks = state.classes.reduce((sum, each) => sum + each.checks, 0);
  return `It will learn from ${counted(state.labelled - checks, "picture")}, and be scored on the ${checks} of the check set.`;
}

const outcome = ({ verdict, folder }) => `${verdict} The run is saved in ${folder}.`;

$("#train-button").onclick = () => $("#training").showModal();
$("#training-start").onclick = () => enqueue(() => post("train").then(refreshState));
