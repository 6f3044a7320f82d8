// One node's prompt, output, error and attempts.

import { button, html } from "./dom.js";

const PAGE = 200;

function drawLinks(title, items, total, marks, choose) {
  if (!items.length) return null;
  const list = html("div", { class: "df-links" });
  const link = ([id, label, status]) =>
    button(`${marks[status] ?? ""} ${label}`, () => choose(id), { "data-status": status });
  const extend = () => {
    const added = items.slice(list.children.length, list.children.length + PAGE).map(link);
    list.append(...added);
    more.hidden = list.children.length === items.length;
    count.textContent = list.children.length < total ? `${list.children.length} of ${total} ` : "";
    return added[0];
  };
  const more = button("Show more", () => extend().focus());
  const count = html("span", { class: "df-facts" });
  extend();
  return [html("h4", {}, title), list, html("p", {}, count, more)];
}

function drawAgain({ id, edit }, again) {
  const editor = html("textarea", { "aria-label": "Value in its place", rows: 6 });
  const problem = html("p", { class: "df-problem", role: "alert" });
  editor.value = edit.text;
  const start = button("Run again", async () => {
    start.disabled = true;
    try {
      const json = edit.format === "text" ? JSON.stringify(editor.value) : editor.value;
      JSON.parse(json);
      await again(id, json);
    } catch (error) {
      problem.textContent = error.message;
      start.disabled = false;
    }
  });
  const note = "This starts a new run. What follows this node runs again, effects included.";
  return html(
    "details",
    { class: "df-again" },
    html("summary", {}, "Run again with another value"),
    html("p", { class: "df-facts" }, note),
    editor,
    problem,
    start,
  );
}

export function drawDetails(node, box, marks, choose, again) {
  const links = (title, items, total) => drawLinks(title, items, total, marks, choose);
  return [
    html(
      "h3",
      {},
      node.name,
      node.status && html("span", { "data-status": node.status }, node.status),
    ),
    html("p", { class: "df-facts" }, html("code", {}, node.id), " · ", node.facts),
    [...node.sections, ...node.asked].map(([title, text]) =>
      html(
        "details",
        { open: !/^Traceback|: (tools|output|grammar)$/.test(title) },
        html("summary", {}, title),
        html("pre", { tabindex: 0 }, text),
      ),
    ),
    again && node.edit && drawAgain(node, again),
    node.files.map(([caption, thumbnail]) =>
      html(
        "figure",
        {},
        thumbnail && html("img", { src: `data:image/jpeg;base64,${thumbnail}`, alt: "" }),
        html("figcaption", {}, caption),
      ),
    ),
    node.attempts.length && [
      html("h4", {}, "Attempts"),
      html(
        "ul",
        {},
        node.attempts.map((line) => html("li", {}, line)),
      ),
    ],
    links("Inside", node.inside, node.insideCount),
    box?.fan && links("In this fan", box.fan, box.fanCount),
  ];
}
