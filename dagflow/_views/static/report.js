// The source of a report file: everything is in the page, and nothing can be changed.

import { mount } from "./view.js";

const report = JSON.parse(document.getElementById("data").textContent);
const reported = new Map(report.details.map((node) => [node.id, node]));
let showReported;

mount(document.getElementById("view"), {
  depths: report.states.map((state) => state.depth),
  watch(show) {
    showReported = show;
    show(report.states[0]);
  },
  async unfold(depth) {
    showReported({ ...report.states[0], ...report.states.find((state) => state.depth === depth) });
  },
  async details(node) {
    const found = reported.get(node);
    if (found) return { ...found, asked: found.asked.map((at) => report.asked[at]) };
    throw new Error(
      `This report holds the details of ${reported.size} nodes, but not of this one.`,
    );
  },
});
