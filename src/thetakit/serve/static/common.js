// What the views of pictures and of tables share. Names are other people's text, so they only ever become text nodes.

// What /health says.
export const model = JSON.parse(document.body.dataset.model);
// Below this confidence, the page calls a prediction unsure.
export const SURE = 0.8;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const notice = (text) => element("p", { className: "notice" }, text);
export const quiet = (text) => element("p", { className: "quiet" }, text);

export function shown(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value ?? "");
  return Math.abs(value) >= 1e4 ? value.toFixed(0) : String(Number(value.toPrecision(5)));
}

// Rounding never turns a doubt into 100%, or a chance into 0%.
export function percent(share) {
  if (share > 0.999 && share < 1) return ">99.9%";
  if (share > 0 && share < 0.001) return "<0.1%";
  return `${(100 * share).toFixed(1)}%`;
}

// Gives the response, or throws an Error whose message is for the person.
export async function upload(route, file) {
  if (file.size > model.max_upload_mb * 1e6) {
    throw new Error(`The file is larger than the limit of ${model.max_upload_mb} MB.`);
  }
  const content = await file.arrayBuffer().catch(() => {
    throw new Error("The browser cannot read this file. If it has changed or moved, choose it again.");
  });
  const body = new FormData();
  body.append("file", new Blob([content]), file.name);
  const response = await fetch(route, { method: "POST", body }).catch(() => {
    throw new Error("The server did not answer. Check that it is still running.");
  });
  if (response.ok) return response;
  // A proxy refuses in HTML.
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `The request was refused with status ${response.status} ${response.statusText}.`);
}

// A button that waits for `work`, and shows its failure.
export function actionButton(label, work) {
  const button = element("button", { type: "button" }, label);
  button.addEventListener("click", async () => {
    button.disabled = true;
    await work(button).catch((error) => button.after(notice(error.message)));
    button.disabled = false;
  });
  return button;
}
