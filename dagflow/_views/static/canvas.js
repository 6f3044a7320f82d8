// The graph in its scrolling frame: zoom, search, and moving about by keyboard.

import { button, fill, html } from "./dom.js";
import { drawGraph, holds } from "./graph.js";
import { layouter } from "./layout.js";

const READABLE = 0.85; // The least scale at which a picture opens.
const ARROWS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };

export function makeCanvas(view, choose) {
  const layout = layouter();
  const frame = html("div", { class: "df-graph" });
  const tally = html("span", { class: "df-facts", role: "status" });
  let state, size, scale, chosenScale;
  let match = -1;

  const elementOf = (id) =>
    [...frame.querySelectorAll(".df-box")].find((e) => e.dataset.node === id);

  function resize() {
    const room = (frame.clientWidth || 900) - 4;
    scale = chosenScale ?? Math.min(1.1, Math.max(READABLE, room / size.width));
    frame.firstChild.setAttribute("width", size.width * scale);
    frame.firstChild.setAttribute("height", size.height * scale);
  }

  /** Keeps in place what is in the middle of the frame. */
  function zoomTo(next) {
    const middle = () => {
      const [outer, inner] = [frame, frame.firstChild].map((e) => e.getBoundingClientRect());
      const x = outer.left + frame.clientWidth / 2 - inner.left;
      return [x / scale, (outer.top + frame.clientHeight / 2 - inner.top) / scale];
    };
    const [x, y] = middle();
    chosenScale = Math.min(next, 4);
    resize();
    const [nowX, nowY] = middle();
    frame.scrollBy((x - nowX) * scale, (y - nowY) * scale);
  }

  const fit = () =>
    zoomTo(Math.min(1.1, (frame.clientWidth - 4) / size.width, (0.7 * innerHeight) / size.height));

  function reveal(node) {
    const box = state.boxes.find((each) => holds(each, node) || each.failures?.includes(node));
    if (!box) return;
    if (scale < READABLE) zoomTo(1);
    const [outer, inner] = [frame, elementOf(box.id)].map((e) => e.getBoundingClientRect());
    const x = inner.left + inner.width / 2 - outer.left - frame.clientWidth / 2;
    frame.scrollBy(x, inner.top + inner.height / 2 - outer.top - frame.clientHeight / 2);
  }

  /** The nodes whose id, or whose box's text, has the words that were typed. */
  function matches() {
    const wanted = search.value.trim().toLowerCase();
    const has = (text) => text.toLowerCase().includes(wanted);
    if (!wanted) return [];
    const found = state.boxes.flatMap((box) => {
      const members = (box.fan ?? []).filter(([id, , , words]) => has(id) || has(words));
      if (members.length) return members.map(([id]) => [box.id, id]);
      const isFound = has(box.id) || has(box.words) || box.lines.some(([, line]) => has(line));
      return isFound ? [[box.id, box.fan?.[0][0] ?? box.id]] : [];
    });
    const isExact = ([, id]) => id.toLowerCase() === wanted;
    return [...found.filter(isExact), ...found.filter((each) => !isExact(each))];
  }

  function find() {
    const found = matches();
    view.found = new Set(found.map(([box]) => box));
    tally.textContent = search.value.trim() && `${found.length} found`;
  }

  const search = html("input", {
    type: "search",
    placeholder: "Find a node",
    "aria-label": "Find a node",
    oninput() {
      match = -1;
      find();
      for (const box of frame.querySelectorAll(".df-box"))
        box.toggleAttribute("data-found", view.found.has(box.dataset.node));
      if (view.found.size) reveal([...view.found][0]);
    },
    onkeydown(event) {
      const found = matches();
      if (event.key !== "Enter" || !found.length) return;
      match = (match + 1) % found.length;
      reveal(found[match][0]);
      choose(found[match][1], { stay: true });
    },
  });

  frame.addEventListener("keydown", (event) => {
    const at = state.boxes.findIndex((box) => box.id === event.target.dataset.node);
    const next = event.key in ARROWS && state.boxes[at + ARROWS[event.key]];
    if (!next) return;
    event.preventDefault();
    view.tabStop = next.id;
    event.target.tabIndex = -1;
    Object.assign(elementOf(next.id), { tabIndex: 0 }).focus();
  });

  function paint(next) {
    state = next;
    find();
    if (!state.boxes.some((box) => box.id === view.tabStop)) view.tabStop = state.boxes[0]?.id;
    const active = frame.getRootNode().activeElement;
    const focused = frame.contains(active) ? active.dataset.node : undefined;
    const [left, top] = [frame.scrollLeft, frame.scrollTop];
    fill(frame, drawGraph(state, layout(state), view));
    size = frame.firstChild.viewBox.baseVal;
    resize();
    frame.scrollTo(left, top);
    if (focused !== undefined) elementOf(focused)?.focus({ preventScroll: true });
  }

  const tools = html(
    "div",
    { class: "df-finder" },
    search,
    tally,
    button("Fit", fit),
    button("−", () => zoomTo(scale * 0.8), { "aria-label": "Zoom out" }),
    button("+", () => zoomTo(scale * 1.25), { "aria-label": "Zoom in" }),
  );
  return { frame, tools, paint, reveal };
}
