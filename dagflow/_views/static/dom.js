// Builds elements. Text reaches the page only as text nodes, never as markup.

export const FONT =
  "system-ui, -apple-system, 'Segoe UI', 'Noto Sans', 'Noto Sans CJK SC', sans-serif";
export const FONTS = { title: "600 13px", note: "11.5px", facts: "11px", cause: "11px" };
export const ENDED = ["succeeded", "failed", "skipped", "cancelled"];

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child) element.append(child);
  return element;
}
export const html = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const button = (label, onclick, more = {}) =>
  html("button", { type: "button", onclick, ...more }, label);
export const fill = (element, ...children) => {
  element.replaceChildren();
  build(element, {}, children);
};

export const dateOf = (seconds) =>
  new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

const ruler = document.createElement("canvas").getContext("2d");
export function measure(text, font) {
  ruler.font = `${font} ${FONT}`;
  return ruler.measureText(text).width;
}

const drafts = new Map();

/** What is typed in `field` comes back when another is made with this key, as after Back. */
export function keepDraft(field, key) {
  field.draftKey = key;
  field.value = drafts.get(key) ?? field.value;
  field.addEventListener("input", () => drafts.set(key, field.value));
}

export const hasDraft = (field) => drafts.has(field.draftKey);
export const forgetDraft = (field) => drafts.delete(field.draftKey);
