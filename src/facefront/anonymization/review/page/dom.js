// Building elements and formatting text. Text is never parsed as HTML.

export const byId = (id) => document.getElementById(id);

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** Create an element with these properties and children. Strings become text. */
export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

/** Return "1 file" or "2 files". */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** Format seconds as 1:05, or as 1:01:05 from an hour on. */
export function formatTime(seconds) {
  const text = new Date(Math.max(0, seconds) * 1000).toISOString().slice(11, 19);
  return text.replace(/^00:0?|^0/, "");
}

/** Show a message below the header, or close it for "". */
export function notify(text, isError = false) {
  byId("notice-text").textContent = text;
  byId("notice").classList.toggle("error", isError);
  byId("notice").hidden = !text;
}
