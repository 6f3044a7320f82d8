// Draws the timeline, and the legends of both pictures.

import { FONTS, html, measure, svg } from "./dom.js";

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

export function drawTimeline(state, width) {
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
  return [
    svg(
      "svg",
      { width, height: y + 20, role: "img", "aria-label": "When each node ran" },
      lanes,
      axis,
      cursor,
    ),
    moveTo,
  ];
}

export function drawLegends(state) {
  const key = (attributes, label) => html("span", attributes, label);
  // The replay also shows the statuses that boxes have passed through.
  const seen = new Set(
    state.boxes.flatMap((box) => [box.status, ...box.history.map(([, status]) => status)]),
  );
  if (state.status) seen.add("pending");
  const statuses = Object.entries(state.marks)
    .filter(([status]) => seen.has(status))
    .map(([status, mark]) => key({ "data-status": status }, `${mark} ${status}`));
  const hasGaps = state.lanes.at(-1)?.[1][0][0][2] === "between";
  const phases = Object.entries(state.phases)
    .filter(([phase]) => hasGaps || phase !== "between")
    .map(([phase, [meaning, share]]) =>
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
