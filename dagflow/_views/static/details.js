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

export function drawDetails(node, box, marks, choose) {
  const links = (title, items, total) => drawLinks(title, items, total, marks, choose);
  return [
    html(
      "h3",
      {},
      node.name,
      node.status && html("span", { "data-status": node.status }, node.status),
    ),
    html("p", { class: "df-facts" }, html("code", {}, node.id), " · ", node.facts),
    node.sections.map(([title, text]) =>
      html(
        "details",
        { open: title !== "Traceback" },
        html("summary", {}, title),
        html("pre", { tabindex: 0 }, text),
      ),
    ),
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
