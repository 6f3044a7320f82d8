// A signal that a run waits for, with a box for its value.

import { dateOf, html } from "../../../_views/static/dom.js";
import { post } from "./api.js";
import { jsonTyped, makeForm, problemLine, runAddress } from "./parts.js";

/** One in the inbox has the `title` of its run. */
export function drawSignal(id, signal, sent) {
  const problem = problemLine();
  const value = html("input", {
    "aria-label": `Value of ${signal.label}`,
    placeholder: signal.isText ? "Text" : "JSON or text. Empty is null",
  });

  async function send() {
    const text = value.value;
    const json = jsonTyped(text.trim() || "null", true);
    const isText = signal.isText || (signal.takesOnlyText && !/^("|null$)/.test(json));
    const body = isText ? JSON.stringify(text) : json;
    await post("view/send", { id, name: signal.name, node: signal.node }, body);
    value.value = "";
    await sent();
  }

  return makeForm(
    { class: "signal" },
    problem,
    send,
    html("strong", {}, `Waits for the signal “${signal.label}”`),
    html(
      "p",
      { class: "df-facts" },
      signal.title && html("a", { href: runAddress(id) }, signal.title),
      signal.deadline && `${signal.title ? " · " : ""}Send by ${dateOf(signal.deadline)}`,
    ),
    html("div", { class: "row" }, value, html("button", {}, "Send signal")),
    problem,
  );
}
