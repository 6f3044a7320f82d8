// The run view: a graph, a timeline, a replay slider and one node's details.
// It follows dagre.min.js in one module, and `page.py` makes the data that it draws.
//
// mount(element, source) draws into `element` and returns a function that removes the view.
// The source is the only way in or out:
//
//   watch(show)           calls show(state) now and after each change; may return a way to stop
//   details(node)         a promise of that node's details
//   unfold(depth)         optional: from now on, states are to have this depth (null: the default)
//   depths                optional: the depths on offer
//   approve(node), reject(node, reason), cancel()
//                         optional: promises, whose errors are shown to the reader
//
// Text reaches the page only as text nodes, never as markup.

const FONT = "system-ui, -apple-system, 'Segoe UI', 'Noto Sans', 'Noto Sans CJK SC', sans-serif";
const FONTS = { title: "600 13px", note: "11.5px", facts: "11px", cause: "11px" };
const LINE = 16;
const PAD = 11;
const MARK = 17;
const MOST_FOR_DAGRE = 1200; // Boxes and edges. Past this a layout would freeze the page.
const ENDED = ["succeeded", "failed", "skipped", "cancelled"];

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child) element.append(child);
  return element;
}
const html = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const button = (label, onclick, more = {}) =>
  html("button", { type: "button", onclick, ...more }, label);
const fill = (element, ...children) => {
  element.replaceChildren();
  build(element, {}, children);
};

const ruler = document.createElement("canvas").getContext("2d");
function measure(text, font) {
  ruler.font = `${font} ${FONT}`;
  return ruler.measureText(text).width;
}

// Graph

/** Places boxes, clusters and edges. Boxes only grow, so a live picture stays mostly still. */
function layouter() {
  const sizes = new Map();
  let key, places;
  return (state) => {
    const boxes = state.boxes.map((box) => {
      const indent = state.status ? MARK : 0;
      const widths = box.lines.map(([style, line]) => measure(line, FONTS[style]));
      const old = sizes.get(box.id) ?? { width: 0, height: 0 };
      const rows = Math.max(box.lines.length, state.status === "running" ? 2 : 1);
      const size = {
        width: Math.max(old.width, Math.ceil((Math.max(...widths) + indent + 2 * PAD) / 16) * 16),
        height: Math.max(old.height, rows * LINE + 2 * PAD - 4),
      };
      sizes.set(box.id, size);
      return { id: box.id, cluster: box.cluster, rank: box.rank, ...size };
    });
    const edges = state.edges.map(([tail, head]) => [tail, head]);
    const next = JSON.stringify([boxes, edges, state.clusters, state.direction]);
    if (next !== key) {
      const place = boxes.length + edges.length > MOST_FOR_DAGRE ? placeInGrid : placeByDagre;
      [key, places] = [next, place(boxes, edges, state)];
    }
    return places;
  };
}

function placeByDagre(boxes, edges, state) {
  const graph = new dagre.graphlib.Graph({ compound: true });
  graph.setGraph({ rankdir: state.direction, nodesep: 18, edgesep: 22, ranksep: 38 });
  // The prefixes keep ids such as "constructor" out of dagre's plain objects.
  for (const [id, , parent] of state.clusters) {
    graph.setNode(`c${id}`, {});
    if (parent !== null) graph.setParent(`c${id}`, `c${parent}`);
  }
  for (const { id, cluster, width, height } of boxes) {
    graph.setNode(`b${id}`, { width, height });
    if (cluster !== null) graph.setParent(`b${id}`, `c${cluster}`);
  }
  for (const [tail, head] of edges) graph.setEdge(`b${tail}`, `b${head}`, {});
  dagre.layout(graph);
  return {
    boxes: boxes.map(({ id }) => graph.node(`b${id}`)),
    clusters: state.clusters.map(([id]) => graph.node(`c${id}`)),
    edges: edges.map(([tail, head]) => graph.edge(`b${tail}`, `b${head}`).points),
  };
}

function placeInGrid(boxes, edges) {
  const filled = [];
  const at = new Map();
  for (const { id, rank, width, height } of boxes) {
    const y = filled[rank] ?? 0;
    filled[rank] = y + height + 12;
    at.set(id, { x: rank * 300 + width / 2, y: y + height / 2, width, height });
  }
  const side = (id, sign) => ({ x: at.get(id).x + (sign * at.get(id).width) / 2, y: at.get(id).y });
  const lines = edges.map(([tail, head]) => [side(tail, 1), side(head, -1)]);
  return { boxes: [...at.values()], clusters: [], edges: lines };
}

function drawEdge([, , fallback, critical], points) {
  const last = points.at(-1);
  const before = points.at(-2);
  const angle = Math.atan2(last.y - before.y, last.x - before.x);
  let path = `M${points[0].x} ${points[0].y}`;
  for (let i = 1; i < points.length - 1; i++) {
    const [point, next] = [points[i], points[i + 1]];
    path += `Q${point.x} ${point.y} ${(point.x + next.x) / 2} ${(point.y + next.y) / 2}`;
  }
  path += `L${last.x - 6 * Math.cos(angle)} ${last.y - 6 * Math.sin(angle)}`;
  const transform = `translate(${last.x} ${last.y}) rotate(${(angle * 180) / Math.PI})`;
  return svg(
    "g",
    { class: "df-edge", "data-fallback": fallback, "data-critical": critical },
    svg("path", { d: path }),
    svg("polygon", { points: "0,0 -8,-3.8 -8,3.8", transform }),
  );
}

function outline(shape, width, height) {
  const rect = (x, y, grow = 0, rx = 8) =>
    svg("rect", { x, y, width: width + grow, height: height + grow, rx });
  if (shape === "fan") return [rect(6, -6), rect(3, -3), rect(0, 0)];
  if (shape === "aggregate") return [rect(-3, -3, 6, 11), rect(0, 0)];
  if (shape !== "approval") return rect(0, 0);
  const [right, bottom] = [width - 10, height - 10];
  const points = `10,0 ${right},0 ${width},10 ${width},${bottom} ${right},${height} 10,${height}`;
  return svg("polygon", { points: `${points} 0,${bottom} 0,10` });
}

function drawBox(box, { x, y, width, height }, state, view) {
  const past = view.time !== null;
  const status = past
    ? (box.history.findLast(([time]) => time <= view.time)?.[1] ?? "pending")
    : box.status;
  const known = ([style]) =>
    !past || ENDED.includes(status) || style === "title" || (style === "note" && !box.fan);
  const lines = box.lines.filter(known);
  const top = (height - lines.length * LINE) / 2 + 12;
  const left = PAD + (status ? MARK : 0);
  return svg(
    "g",
    {
      class: "df-box",
      transform: `translate(${x - width / 2} ${y - height / 2})`,
      role: "button",
      tabindex: 0,
      "aria-label": `${box.lines[0][1]}${status ? `, ${status}` : ""}`,
      "aria-pressed": String(view.selected === box.id),
      "data-node": box.id,
      "data-status": status,
      "data-critical": box.critical,
    },
    outline(box.shape, width, height),
    status && svg("text", { class: "df-mark", x: PAD, y: top }, state.marks[status]),
    lines.map(([style, line], row) => {
      const place = { x: left, y: top + row * LINE, style: `font: ${FONTS[style]} ${FONT}` };
      return svg("text", { class: `df-${style}`, ...place }, line);
    }),
  );
}

function drawGraph(state, places, view, room) {
  let [right, bottom] = [0, 0];
  for (const { x, y, width, height } of [...places.boxes, ...places.clusters]) {
    [right, bottom] = [Math.max(right, x + width / 2), Math.max(bottom, y + height / 2)];
  }
  for (const { x, y } of places.edges.flat()) {
    [right, bottom] = [Math.max(right, x), Math.max(bottom, y)];
  }
  const [width, height] = [right + 32, bottom + 32];
  const scale = Math.min(1.1, Math.max(0.5, room / width)) * view.zoom;
  return svg(
    "svg",
    { viewBox: `-16 -16 ${width} ${height}`, width: width * scale, height: height * scale },
    places.clusters.map(({ x, y, width, height }, index) =>
      svg(
        "g",
        { class: "df-cluster", "data-node": state.clusters[index][0] },
        svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 12 }),
        svg("text", { x: x - width / 2 + 11, y: y - height / 2 + 14 }, state.clusters[index][1]),
      ),
    ),
    state.edges.map((edge, index) => drawEdge(edge, places.edges[index])),
    state.boxes.map((box, index) => drawBox(box, places.boxes[index], state, view)),
  );
}

// Timeline

function drawBar([node, label, phase, start, end, critical], x, y, pitch, state) {
  const [meaning, share] = state.phases[phase];
  const thin = pitch <= 6 && share >= 0.5; // With no outline, a pale fill cannot be seen.
  const [width, height] = [x(end) - x(start), Math.max(pitch * share, thin ? 1.5 : 0)];
  if (width < 1 && phase === "queued") return null;
  const text = (phase === "failed" ? "✗ " : "") + label;
  const fits = share > 0.5 && pitch >= 16 && measure(text, FONTS.facts) < width - 8;
  const place = { x: x(start), y: y + (pitch - height) / 2, width: Math.max(width, 1), height };
  const kind = thin ? "df-bar df-thin" : "df-bar";
  return svg(
    "g",
    { class: kind, "data-node": node, "data-phase": phase, "data-critical": critical },
    svg("title", {}, `${label}: ${meaning}, ${(end - start).toFixed(3)} s`),
    svg("rect", { ...place, rx: 2, "stroke-width": pitch > 6 ? 1 : 0 }),
    fits && svg("text", { x: x(start) + 5, y: y + pitch / 2 + 4 }, text),
  );
}

function drawTimeline(state, width) {
  const left = 28 + Math.max(...state.lanes.map(([name]) => measure(name, FONTS.note)));
  const x = (time) => left + (time / (state.length || 1)) * (width - left - 28);
  let y = 4;
  const lanes = state.lanes.map(([name, rows]) => {
    const pitch = Math.min(22, 150 / rows.length);
    const [top, height] = [y, pitch * rows.length + 6];
    y += height + 3;
    return [
      svg("rect", { class: "df-lane", x: 8, y: top, width: width - 16, height, rx: 5 }),
      svg("text", { x: 16, y: top + 18 }, name),
      state.ticks.map(([time]) =>
        svg("path", { class: "df-grid", d: `M${x(time)} ${top}v${height}` }),
      ),
      rows.flatMap((row, index) =>
        row.map((bar) => drawBar(bar, x, top + 3 + index * pitch, pitch, state)),
      ),
    ];
  });
  const axis = state.ticks.map(([time, label]) =>
    svg("text", { class: "df-facts", x: x(time), y: y + 12, "text-anchor": "middle" }, label),
  );
  const cursor = svg("path", { class: "df-cursor" });
  const moveTo = (time) => cursor.setAttribute("d", time === null ? "" : `M${x(time)} 0v${y}`);
  return [svg("svg", { width, height: y + 20 }, lanes, axis, cursor), moveTo];
}

function drawLegends(state) {
  const key = (attributes, label) => html("span", attributes, label);
  // The replay also shows the statuses that boxes have passed through.
  const seen = new Set(
    state.boxes.flatMap((box) => [box.status, ...box.history.map(([, status]) => status)]),
  );
  if (state.status) seen.add("pending");
  const statuses = Object.entries(state.marks)
    .filter(([status]) => seen.has(status))
    .map(([status, mark]) => key({ "data-status": status }, `${mark} ${status}`));
  const phases = Object.entries(state.phases).map(([phase, [meaning, share]]) =>
    key({ "data-phase": phase }, [html("i", { style: `height: ${share * 14}px` }), meaning]),
  );
  const critical = state.boxes.some((box) => box.critical) && key({}, "━━ critical path");
  const fallback = state.edges.some((edge) => edge[2]) && key({}, "- - - fallback");
  const outlined = key({ "data-phase": "running" }, [
    html("i", { class: "df-bold" }),
    "critical path",
  ]);
  return [
    [statuses, critical, fallback],
    [phases, outlined],
  ];
}

// Details

function drawDetails(node, fan, marks, choose) {
  const links = (title, items) =>
    items?.length && [
      html("h4", {}, title),
      html(
        "div",
        { class: "df-links" },
        items.map(([id, label, status]) =>
          button(`${marks[status] ?? ""} ${label}`, () => choose(id), { "data-status": status }),
        ),
      ),
    ];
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
        html("pre", {}, text),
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
    links("Inside", node.inside),
    links("Others in this fan", fan),
  ];
}

// The view

export function mount(element, source) {
  const view = { selected: null, time: null, zoom: 1 };
  const layout = layouter();
  const part = (name, tag = "div") => html(tag, { class: `df-${name}` });
  const [heading, asks, graph, timeline] = ["heading", "asks", "graph", "timeline"].map((n) =>
    part(n),
  );
  const [legend, phases, panel, clock] = [
    part("legend"),
    part("legend"),
    part("panel", "aside"),
    part("clock", "span"),
  ];
  const problem = html("p", { class: "df-problem", role: "alert" });
  let state, moveCursor, playing, shownAsks, shownDetails;
  let width = 900; // The last width that the view had while it was visible.

  const attempt = async (action) => {
    problem.textContent = "";
    try {
      await action();
    } catch (error) {
      problem.textContent = error.message;
    }
  };
  const zoom = (factor) => () => {
    view.zoom *= factor;
    paintGraph();
  };
  const depths = [...(source.depths ?? [null, 1, 2, 3, 4])].sort((a, b) => (a ?? -1) - (b ?? -1));
  const depth = html(
    "select",
    {
      "aria-label": "Depth",
      onchange: () => attempt(() => source.unfold(JSON.parse(depth.value))),
    },
    depths.map((n) => html("option", { value: String(n) }, n === null ? "Overview" : `Depth ${n}`)),
  );
  const cancel = button("Cancel run", () => attempt(source.cancel));
  const play = button("Replay", () => (playing ? stop() : replay()));
  const slider = html("input", {
    type: "range",
    min: 0,
    max: 1000,
    value: 1000,
    "aria-label": "Time",
  });
  slider.addEventListener("input", () => {
    stop();
    seek();
  });
  const player = html("div", { class: "df-player" }, play, slider, clock);
  const root = html(
    "div",
    { class: "dagflow", style: `font-family: ${FONT}` },
    html(
      "header",
      {},
      heading,
      depth,
      button("−", zoom(0.8), { "aria-label": "Zoom out" }),
      button("+", zoom(1.25), { "aria-label": "Zoom in" }),
      cancel,
    ),
    asks,
    problem,
    graph,
    legend,
    panel,
    player,
    timeline,
    phases,
  );
  element.append(root);

  // On press, not on click: a live picture may be redrawn between the press and the release.
  for (const area of [graph, timeline]) {
    const pick = (event) => {
      const node = event.target.closest("[data-node]")?.dataset.node;
      if (node !== undefined) choose(node);
    };
    area.addEventListener("pointerdown", pick);
    area.addEventListener("keydown", (event) => event.key === "Enter" && pick(event));
  }

  function seek() {
    view.time = slider.value === slider.max ? null : (slider.value / slider.max) * state.length;
    clock.textContent = `${(view.time ?? state.length).toFixed(state.length < 10 ? 2 : 1)} s`;
    moveCursor?.(view.time);
    paintGraph();
  }

  function replay() {
    if (slider.value === slider.max) slider.value = 0;
    play.textContent = "Pause";
    playing = setInterval(() => {
      slider.stepUp(8);
      seek();
      if (slider.value === slider.max) stop();
    }, 50);
  }

  function stop() {
    clearInterval(playing);
    playing = undefined;
    play.textContent = "Replay";
  }

  function paintGraph() {
    const focused = graph.contains(document.activeElement) && document.activeElement.dataset.node;
    fill(graph, drawGraph(state, layout(state), view, width - 4));
    if (focused)
      graph.querySelector(`[data-node="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  }

  function choose(node) {
    view.selected = node;
    paintGraph();
    attempt(async () => {
      await paintDetails();
      if (node !== null) panel.scrollIntoView({ block: "nearest" });
    });
  }

  async function paintDetails() {
    const id = view.selected;
    const node = id === null ? null : await source.details(id);
    const next = JSON.stringify(node);
    if (id !== view.selected || next === shownDetails) return;
    shownDetails = next;
    if (node === null) return fill(panel);
    const fan = state.boxes.find((box) => box.fan?.some(([member]) => member === id))?.fan;
    const close = button("×", () => choose(null), {
      class: "df-close",
      "aria-label": "Close details",
    });
    fill(panel, close, drawDetails(node, fan, state.marks, choose));
  }

  function drawAsk([node, question]) {
    const reason = html("input", { placeholder: "Reason, if you reject", "aria-label": "Reason" });
    return html(
      "div",
      { "data-status": "waiting", "data-ask": node },
      html("span", {}, `${state.marks.waiting} ${question}`),
      button("Show", () => choose(node)),
      source.approve && [
        button("Approve", () => attempt(() => source.approve(node)), { class: "df-primary" }),
        reason,
        button("Reject", () => attempt(() => source.reject(node, reason.value))),
      ],
    );
  }

  function paint() {
    width = root.clientWidth || width;
    fill(
      heading,
      html("strong", {}, state.title),
      html("span", { class: "df-facts" }, state.subtitle),
    );
    root.dataset.run = state.status;
    cancel.hidden = !source.cancel || !["running", "paused"].includes(state.status);
    depth.hidden = !source.unfold || !state.hasFlows || depths.length < 2;
    depth.value = String(state.depth);
    player.hidden = timeline.hidden = phases.hidden = state.lanes.length === 0;
    const [statusKeys, phaseKeys] = drawLegends(state);
    fill(legend, statusKeys);
    fill(phases, phaseKeys);
    if (!timeline.hidden) {
      let chart;
      [chart, moveCursor] = drawTimeline(state, Math.max(width, 480));
      fill(timeline, chart);
    }
    // Left alone while it is the same, so that a half-typed reason survives.
    if (shownAsks !== (shownAsks = JSON.stringify(state.waiting)))
      fill(asks, state.waiting.map(drawAsk));
    seek();
  }

  const unwatch = source.watch((next) => {
    state = next;
    paint();
    // A finished node's details do not change, and may be large.
    const settled = shownDetails && ENDED.includes(JSON.parse(shownDetails)?.status);
    if (view.selected !== null && !settled) attempt(paintDetails);
  });
  const resizes = new ResizeObserver(() => {
    if (state && root.clientWidth !== width) requestAnimationFrame(paint);
  });
  resizes.observe(root);
  return () => {
    stop();
    unwatch?.();
    resizes.disconnect();
    root.remove();
  };
}
