// How far the labelling and the embedding have come.

import { $, counted, element, number } from "./dom.js";
import { state } from "./server.js";

export function drawProgress() {
  const { total, labelled, skipped, excluded, notices } = state;
  document.title = `${state.name} · thetakit label`;
  $("#pile-name").textContent = state.name;
  $("#help-file").textContent = state.file;
  $("#labelled").textContent = number(labelled);
  $("#of-total").textContent = `of ${counted(total, "picture")} labelled`;
  Object.assign($("#labelled-bar"), { max: Math.max(1, total - excluded), value: labelled });
  const setAside = Object.entries({ skipped, excluded }).filter(([, count]) => count);
  $("#set-aside").textContent = setAside.map(([word, count]) => `${number(count)} ${word}`).join(", ");
  if ($("#notices").textContent !== notices.join("")) {
    $("#notices").replaceChildren(...notices.map((notice) => element("li", {}, notice)));
  }
  drawEmbedding(state.embedding);
}

function drawEmbedding({ stage, done, total }) {
  const text = {
    loading: "Loading the pretrained model. You can label meanwhile.",
    embedding: `Embedding: ${number(done)} of ${number(total)}. You can label meanwhile.`,
    grouping: "Looking for related pictures.",
  }[stage];
  $("#embedding").hidden = !text;
  $("#embedding-text").textContent = text ?? "";
  if (stage === "embedding") Object.assign($("#embedding-bar"), { max: total, value: done });
  else $("#embedding-bar").removeAttribute("value");
}
