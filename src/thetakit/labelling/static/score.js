// The score on the check set, with its history against the number of labels.

import { $, counted, number, percent } from "./dom.js";
import { get } from "./server.js";

const [WIDTH, HEIGHT] = [250, 112];
const MARGIN = { left: 36, right: 6, top: 8, bottom: 20 };
const OUTLOOKS = {
  rising: "More labels are still helping.",
  level: "The score has levelled off. More labels will add little.",
  unclear: "The check set cannot tell yet whether more labels would help.",
};

export async function drawScore() {
  const { score, checks, checks_needed } = await get("score");
  $("#score-line").hidden = !score;
  $("#history").replaceChildren(...(score?.history.length > 1 ? [chart(score.history)] : []));
  $("#outlook").textContent = score ? OUTLOOKS[score.outlook] : "";
  if (!score) {
    const soFar = checks < checks_needed ? `${checks_needed} of the pictures marked “Check” (${checks} so far)` : "two classes";
    $("#score-basis").textContent = `A score appears once you have labelled ${soFar}.`;
    return;
  }
  const { accuracy, low, high } = score.history.at(-1);
  $("#score").textContent = percent(accuracy);
  $("#interval").textContent = `${percent(low)} to ${percent(high)}`;
  $("#score-basis").textContent =
    `With its 95% interval, on ${counted(checks, "random picture")} that the model never learns from. ` +
    `Always naming the commonest class scores ${percent(score.baseline)}.`;
}

function chart(history) {
  const floor = Math.min(0.75, Math.floor(4 * Math.min(...history.map(({ low }) => low))) / 4);
  const most = history.at(-1).labels;
  const x = (labels) => MARGIN.left + ((WIDTH - MARGIN.left - MARGIN.right) * labels) / most;
  const y = (share) => MARGIN.top + ((HEIGHT - MARGIN.top - MARGIN.bottom) * (1 - share)) / (1 - floor);
  const points = (name) => history.map((point) => `${x(point.labels)},${y(point[name])}`);
  const told = history.map(({ labels, accuracy }) => `${percent(accuracy)} at ${counted(labels, "label")}`).join(", ");
  return shape(
    "svg",
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": told },
    ...[floor, 1].flatMap((share) => [
      shape("line", { x1: x(0), x2: x(most), y1: y(share), y2: y(share) }),
      shape("text", { x: x(0) - 5, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
    ]),
    shape("text", { x: x(0), y: HEIGHT - 4 }, "0"),
    shape("text", { x: x(most), y: HEIGHT - 4, "text-anchor": "end" }, `${number(most)} training labels`),
    shape("polygon", { points: [...points("high"), ...points("low").reverse()].join(" ") }),
    shape("polyline", { points: points("accuracy").join(" ") }),
    shape("circle", { cx: x(most), cy: y(history.at(-1).accuracy), r: 3.5 }),
  );
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}
