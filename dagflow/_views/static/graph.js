// Draws the boxes and edges.

import { ENDED, FONT, FONTS, svg } from "./dom.js";
import { LINE, MARK, PAD } from "./layout.js";

export const holds = (box, node) => box.id === node || !!box.fan?.some(([id]) => id === node);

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
  const isUndone = box.isUndone && status === "succeeded" && !past;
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
      tabindex: box.id === view.tabStop ? 0 : -1,
      "aria-description": isUndone ? "undone" : status,
      "aria-pressed": String(holds(box, view.selected)),
      "data-node": box.id,
      "data-status": isUndone ? "skipped" : status,
      "data-critical": box.critical,
      "data-found": view.found.has(box.id),
    },
    outline(box.shape, width, height),
    status &&
      svg(
        "text",
        { class: "df-mark", "aria-hidden": "true", x: PAD, y: top },
        isUndone ? "↩" : state.marks[status],
      ),
    lines.map(([style, line], row) => {
      const place = { x: left, y: top + row * LINE, style: `font: ${FONTS[style]} ${FONT}` };
      return svg("text", { class: `df-${style}`, ...place }, line);
    }),
  );
}

/** At its natural size, which `canvas.js` scales. */
export function drawGraph(state, places, view) {
  let [right, bottom] = [0, 0];
  for (const { x, y, width, height } of [...places.boxes, ...places.clusters]) {
    [right, bottom] = [Math.max(right, x + width / 2), Math.max(bottom, y + height / 2)];
  }
  for (const { x, y } of places.edges.flat()) {
    [right, bottom] = [Math.max(right, x), Math.max(bottom, y)];
  }
  const [width, height] = [right + 32, bottom + 32];
  return svg(
    "svg",
    { viewBox: `-16 -16 ${width} ${height}`, role: "group", "aria-label": "Graph" },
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
