// Small helpers for the page. Names always enter it as text, never as HTML.

export const $ = (selector) => document.querySelector(selector);
export const $$ = (selector) => [...document.querySelectorAll(selector)];

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const number = (count) => count.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
