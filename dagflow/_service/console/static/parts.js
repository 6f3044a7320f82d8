// Small pieces that several screens share.

import { dateOf, html } from "../../../_views/static/dom.js";

export const runAddress = (id) => `#${encodeURIComponent(id)}`;
export const threadAddress = (name) => `#/threads/${encodeURIComponent(name)}`;
export const problemLine = () => html("p", { class: "df-problem", role: "alert" });

export const blank = (title, ...more) =>
  html("div", { class: "blank" }, html("h2", {}, title), html("p", {}, more));

export function ago(seconds) {
  const minutes = Math.floor((Date.now() / 1000 - seconds) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)} h ago` : dateOf(seconds);
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Makes `parent` hold one child for each of `items`. A child whose item is as it was stays, and so
 * do the focus and any half-typed text in it.
 */
export function keepInStep(parent, items, draw) {
  const old = new Map([...parent.children].map((child) => [child.drawnFrom, child]));
  const children = items.map((item) => {
    const drawnFrom = JSON.stringify(item);
    return old.get(drawnFrom) ?? Object.assign(draw(item), { drawnFrom });
  });
  for (const child of old.values()) if (!children.includes(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child)
      parent.insertBefore(child, parent.children[index] ?? null);
  });
}

/** JSON as it was typed. If `orText`, anything else is taken as text. */
export function jsonTyped(text, orText) {
  try {
    JSON.parse(text);
    return text;
  } catch (error) {
    if (orText) return JSON.stringify(text);
    throw new Error(`This is not valid JSON: ${error.message}`);
  }
}

/** A form that is sent once at a time, and shows in `problem` what `send` throws. */
export function makeForm(attributes, problem, send, ...children) {
  let isSending = false;
  const form = html("form", attributes, children);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isSending) return;
    problem.textContent = "";
    form.ariaBusy = isSending = true;
    try {
      await send();
    } catch (error) {
      problem.textContent = error.message;
    }
    form.ariaBusy = isSending = false;
  });
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    form.requestSubmit();
  });
  return form;
}
