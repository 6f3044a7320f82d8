// Where boxes, clusters and edges go. `dagre` is defined by the bundle that this is part of.

import { FONTS, measure } from "./dom.js";

export const LINE = 16;
export const PAD = 11;
export const MARK = 17;
const GAP = 60; // Between the columns of a grid.
const MOST_FOR_DAGRE = 1200; // Boxes and edges. Past this a layout would freeze the page.

/** Places boxes, clusters and edges. Boxes only grow, so a live picture stays mostly still. */
export function layouter() {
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

/**
 * A column for each rank, in the order of its inputs. Very long columns and rows of them wrap.
 * Edges keep to the gaps between boxes, so that none seems to touch a box that it only passes.
 */
function placeInGrid(boxes, edges) {
  const width = boxes.reduce((most, box) => Math.max(most, box.width), 0);
  const pitch = width + GAP;
  const tallest = boxes.reduce((most, box) => Math.max(most, box.height), 0) + 14;
  const square = Math.ceil(Math.sqrt((1.6 * boxes.length * tallest) / pitch));
  const [across, down] = [Math.max(square, 30), Math.max(Math.ceil(boxes.length / square), 100)];
  const firstInput = new Map(edges.map(([tail, head]) => [head, tail]).reverse());
  const ranks = [];
  for (const box of boxes) {
    ranks[box.rank] ??= [];
    ranks[box.rank].push(box);
  }
  const at = new Map();
  const level = ({ id }) => at.get(firstInput.get(id))?.y ?? Number.MAX_VALUE;
  let [column, top, bottom] = [0, 0, 0];
  for (const rank of ranks.filter(Boolean)) {
    rank.sort((a, b) => level(a) - level(b));
    for (let start = 0; start < rank.length; start += down) {
      if (column > across) [column, top] = [0, bottom];
      for (const [row, { id, height }] of rank.slice(start, start + down).entries()) {
        const y = top + (row + 0.5) * tallest;
        at.set(id, { x: column * pitch + width / 2 + GAP / 2, y, width, height });
        bottom = Math.max(bottom, y + tallest / 2);
      }
      column++;
    }
  }
  const lines = edges.map(([tail, head]) => {
    const from = { x: at.get(tail).x + width / 2, y: at.get(tail).y };
    const to = { x: at.get(head).x - width / 2, y: at.get(head).y };
    if (to.x - from.x === GAP) return [from, to];
    const y = from.y + tallest / 2;
    const [leaving, arriving] = [from.x + GAP / 3, to.x - GAP / 2].map((x) => ({ x, y }));
    return [from, leaving, leaving, arriving, arriving, to]; // A point twice makes a corner sharp.
  });
  return { boxes: boxes.map(({ id }) => at.get(id)), clusters: [], edges: lines };
}
