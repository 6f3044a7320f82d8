// What a reader wants first: the answer or the error, and whether anything is missing.

import { button, html } from "./dom.js";

/** `tree` is from `values.py`, which allows only a few harmless tags. */
export function drawMarkdown(tree) {
  return tree.map((item) => {
    if (typeof item === "string") return item;
    const [tag, attributes, children] = item;
    return html(tag, attributes, drawMarkdown(children));
  });
}

function drawRaw(text) {
  const raw = html("pre", { tabindex: 0 }, text);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(raw); // For a page that may not write to the clipboard.
    await navigator.clipboard?.writeText(text).catch(() => {});
  });
  return html("details", { class: "df-raw" }, html("summary", {}, "As plain text"), copy, raw);
}

export function drawOutcome(outcome, choose) {
  if (!outcome) return [];
  const { answer, error, partial, missing } = outcome;
  const lacks = missing.length ? `Missing: ${missing.join(", ")}` : "It is incomplete.";
  return [
    answer && [
      html("h2", {}, partial ? "Partial answer" : "Answer"),
      partial && html("p", { "data-status": "waiting", class: "df-notice" }, lacks),
      html("div", { class: "df-markdown", tabindex: 0 }, drawMarkdown(answer)),
      drawRaw(outcome.text),
    ],
    error && [
      html("h2", {}, "The run failed"),
      html("p", { class: "df-error" }, error.text),
      error.node && button("Show where", () => choose(error.node)),
    ],
  ];
}
