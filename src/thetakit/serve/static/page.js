// Takes dropped or chosen files and folders, and gives each file a card.

import { element, model, notice, percent, quiet } from "./common.js";
import * as pictures from "./pictures.js";
import * as table from "./table.js";

const REQUESTS_AT_ONCE = 3;
const PICTURE_NAME = /\.(jpe?g|jfif|png|gif|bmp|tiff?|webp|avif|hei[cf]|p[bgpn]m|jp2)$/i;
const TABLE_NAME = /\.(csv|tsv|txt|data)$/i;

const takesPictures = model.kind === "images";
const drop = document.getElementById("drop");
const progress = document.getElementById("progress");

function rules() {
  const sentences = [];
  if (model.threshold !== null) {
    const what = model.task === "multilabel" ? "a label" : model.positive;
    sentences.push(`It predicts ${what} wherever the chance of that reaches the threshold of ${percent(model.threshold)}.`);
  }
  if (model.min_confidence !== null) {
    sentences.push(`It gives no prediction where it is less than ${percent(model.min_confidence)} sure.`);
  }
  return sentences.join(" ");
}

// Each file comes with its path, which has a slash if it was found in a folder.
async function filesUnder(entry) {
  if (entry.isFile) {
    return [{ file: await new Promise((resolve, reject) => entry.file(resolve, reject)), path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  const found = [];
  // A reader gives a hundred entries at a time.
  for (let entries; (entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    found.push(...(await Promise.all(entries.map(filesUnder))).flat());
  }
  return found;
}

function isWanted({ path }) {
  if (!path.includes("/")) return true;
  return (takesPictures ? PICTURE_NAME : TABLE_NAME).test(path) && !/\/(\.|__MACOSX\/)/.test(path);
}

async function predict(found) {
  const wanted = found.filter(isWanted).sort((a, b) => a.path.localeCompare(b.path, "en", { numeric: true }));
  const others = found.length - wanted.length;
  const skipped = others ? ` Files of other kinds, which were skipped: ${others}.` : "";
  const cards = document.createDocumentFragment();
  const waiting = wanted.map(({ file, path }) => {
    const placeholder = quiet("Waiting…");
    cards.append(element("article", {}, takesPictures ? pictures.preview(file) : "", quiet(path), placeholder));
    return { file, placeholder };
  });
  document.getElementById("results").prepend(cards);

  let done = 0;
  const tell = () => (progress.textContent = `Done: ${done} of ${wanted.length}.${skipped}`);
  tell();
  async function work() {
    while (waiting.length) {
      const { file, placeholder } = waiting.shift();
      const result = (takesPictures ? pictures : table).result(file);
      placeholder.replaceWith(await result.catch((error) => notice(error.message)));
      done += 1;
      tell();
    }
  }
  await Promise.all(Array.from({ length: REQUESTS_AT_ONCE }, work));
}

document.getElementById("rules").textContent = rules();
for (const input of drop.querySelectorAll("input")) {
  input.addEventListener("change", () => {
    predict([...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name })));
    input.value = "";
  });
}
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  drop.classList.add("over");
});
document.addEventListener("dragleave", () => drop.classList.remove("over"));
document.addEventListener("drop", async (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  // The items can be read only until the first `await`.
  const found = [...event.dataTransfer.items]
    .filter((item) => item.kind === "file")
    .map((item) => {
      const entry = item.webkitGetAsEntry();
      const file = item.getAsFile();
      return entry?.isDirectory ? filesUnder(entry) : [{ file, path: file.name }];
    });
  try {
    await predict((await Promise.all(found)).flat());
  } catch (error) {
    progress.textContent = `The browser cannot read what was dropped: ${error.message}`;
  }
});
