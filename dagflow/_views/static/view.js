// The run view: the answer, what waits, a graph, one node's details and a timeline with a replay.
// `page.py` joins these files into one module, and makes the data that they draw.
//
// mount(element, source) draws into `element` and returns a function that removes the view.
// The source is the only way in or out:
//
//   watch(show, notify)   calls show(state) now and after each change; may return a way to stop.
//                         notify(text) says that what is shown may be out of date, until notify("")
//   details(node)         a promise of that node's details
//   unfold(depth)         optional: from now on, states are to have this depth (null: the default)
//   depths                optional: the depths on offer
//   approve(node, edit), reject(node, reason), cancel(), retry(), steer(text, team)
//                         optional: promises, whose errors are shown to the reader, as is any text
//                         that they give. `asks.js` says what an edit is
//   again(node, json)     optional: a promise to start a run with that value in the node's place
//   extra                 optional: an element to show below what waits

import { drawOutcome } from "./answer.js";
import { makeAsks } from "./asks.js";
import { makeCanvas } from "./canvas.js";
import { drawDetails } from "./details.js";
import { button, FONT, fill, html } from "./dom.js";
import { holds } from "./graph.js";
import { drawLegends, drawTimeline } from "./timeline.js";

/** A tap or a key picks a node. Not `click`: a live picture may be redrawn under the finger. */
function onPick(area, pick) {
  const nodeOf = (event) => event.target.closest("[data-node]")?.dataset.node;
  let pressed;
  area.addEventListener("pointerdown", (event) => {
    pressed = { node: nodeOf(event), x: event.clientX, y: event.clientY };
  });
  area.addEventListener("pointerup", ({ clientX, clientY }) => {
    const isTap = pressed && Math.hypot(clientX - pressed.x, clientY - pressed.y) < 8;
    if (isTap && pressed.node !== undefined) pick(pressed.node);
    pressed = undefined;
  });
  area.addEventListener("keydown", (event) => {
    if (!["Enter", " "].includes(event.key) || nodeOf(event) === undefined) return;
    event.preventDefault();
    pick(nodeOf(event));
  });
}

function makePlayer(onSeek) {
  const clock = html("span", { class: "df-clock" });
  const range = { type: "range", min: 0, max: 1000, value: 1000, "aria-label": "Time" };
  const slider = html("input", range);
  let playing;

  function stop() {
    clearInterval(playing);
    playing = undefined;
    play.textContent = "Replay";
  }

  function replay() {
    if (slider.value === slider.max) slider.value = 0;
    play.textContent = "Pause";
    playing = setInterval(() => {
      slider.stepUp(8);
      onSeek();
      if (slider.value === slider.max) stop();
    }, 50);
  }

  /** The moment to show, or null for the present. */
  function timeIn(length) {
    const time = slider.value === slider.max ? null : (slider.value / slider.max) * length;
    clock.textContent = `${(time ?? length).toFixed(length < 10 ? 2 : 1)} s`;
    return time;
  }

  const play = button("Replay", () => (playing ? stop() : replay()));
  slider.addEventListener("input", () => {
    stop();
    onSeek();
  });
  return { element: html("div", { class: "df-player" }, play, slider, clock), stop, timeIn };
}

/** `steer(text, team)` gives a promise of whether the instruction was taken. */
function makeSteering(steer) {
  const text = html("input", { "aria-label": "Instruction", placeholder: "What should change?" });
  const team = html("select", { "aria-label": "Team" });
  const send = async () => {
    if (!text.value.trim() || element.ariaBusy) return;
    element.ariaBusy = true;
    if (await steer(text.value, team.value)) text.value = "";
    element.ariaBusy = null;
  };
  // Enter also ends a word in a Chinese input method.
  text.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && !event.isComposing && send(),
  );
  const element = html("div", { class: "df-tools df-steering" }, text, team, button("Steer", send));
  let shown;

  function paint(teams) {
    element.hidden = teams.length === 0;
    team.hidden = teams.length < 2;
    if (shown === JSON.stringify(teams)) return;
    shown = JSON.stringify(teams);
    const chosen = team.value;
    fill(
      team,
      teams.map((id) => html("option", { value: id, selected: id === chosen }, id)),
    );
  }

  return { element, paint };
}

export function mount(element, source) {
  const view = { selected: null, time: null, found: new Set(), tabStop: undefined };
  const part = (name, tag = "div", more = {}) => html(tag, { class: `df-${name}`, ...more });
  const [heading, outcome, legend, phases] = ["heading", "outcome", "legend", "legend"].map(
    (name) => part(name),
  );
  const timeline = part("timeline", "div", { tabindex: 0 });
  const panel = part("panel", "section", { "aria-label": "Details" });
  const problem = part("problem", "p", { role: "alert" });
  const hint = part("notice", "p", { role: "status", "data-status": "running" });
  const notice = part("notice", "p", { role: "alert", "data-status": "failed" });
  let state, moveCursor, shownOutcome, shownDetails;
  let failure = -1;
  let width = 900; // The last width that the view had while it was visible.

  const told = async (action) => {
    const said = await action;
    hint.textContent = typeof said === "string" ? said : "";
  };
  const attempt = async (action) => {
    problem.textContent = "";
    try {
      await action();
    } catch (error) {
      problem.textContent = error.message;
    }
  };
  const canvas = makeCanvas(view, choose);
  const player = makePlayer(seek);
  const jump = (node) => {
    canvas.reveal(node);
    choose(node);
  };
  const asks = makeAsks({
    show: (ask) => jump(ask.node),
    approve: source.approve && ((ask, edit) => told(source.approve(ask.node, edit))),
    reject: (ask, reason) => told(source.reject(ask.node, reason)),
  });

  const depths = [...(source.depths ?? [null, 1, 2, 3, 4])].sort((a, b) => (a ?? -1) - (b ?? -1));
  const depth = html(
    "select",
    {
      "aria-label": "Depth",
      onchange: () => attempt(() => source.unfold(JSON.parse(depth.value))),
    },
    depths.map((n) => html("option", { value: String(n) }, n === null ? "Overview" : `Depth ${n}`)),
  );
  const nextFailure = button("Next failure", () => {
    failure = (failure + 1) % state.failures.length;
    jump(state.failures[failure]);
  });
  const confirming = (isOpen) => {
    question.hidden = !isOpen;
    (isOpen ? keep : cancel).focus();
  };
  const cancel = button("Cancel run", () => confirming(true));
  const keep = button("No, keep it", () => confirming(false));
  const question = html(
    "div",
    { class: "df-tools", "data-status": "waiting", hidden: true },
    html("strong", {}, "Cancel this run? Its unfinished work stops, and any undos run."),
    keep,
    button("Yes, cancel it", () => {
      confirming(false);
      attempt(() => told(source.cancel()));
    }),
  );
  const retrying = async () => {
    if (retry.ariaBusy) return;
    retry.ariaBusy = true;
    await attempt(() => told(source.retry()));
    retry.ariaBusy = null;
  };
  const retry = button("Retry", retrying, { class: "df-primary" });
  const steering = makeSteering((text, team) =>
    attempt(() => told(source.steer(text, team))).then(() => !problem.textContent),
  );
  const body = html(
    "div",
    { hidden: true },
    html("header", {}, heading, retry, cancel),
    question,
    hint,
    problem,
    outcome,
    asks.element,
    steering.element,
    source.extra,
    html("div", { class: "df-tools" }, nextFailure, depth, canvas.tools),
    canvas.frame,
    legend,
    panel,
    player.element,
    timeline,
    phases,
  );
  const root = html("div", { class: "dagflow", style: `font-family: ${FONT}` }, notice, body);
  root.addEventListener("keydown", (event) => event.key === "Escape" && state && choose(null));
  element.append(root);

  // A fan lists first the member that most needs a look.
  onPick(canvas.frame, (id) => choose(state.boxes.find((box) => box.id === id)?.fan?.[0][0] ?? id));
  onPick(timeline, choose);

  function seek() {
    view.time = player.timeIn(state.length);
    moveCursor?.(view.time);
    canvas.paint(state);
  }

  function choose(node, { stay = false } = {}) {
    view.selected = node;
    canvas.paint(state);
    attempt(async () => {
      await paintDetails();
      if (node !== null && !stay) panel.scrollIntoView({ block: "nearest" });
    });
  }

  async function paintDetails() {
    const id = view.selected;
    const node = id === null ? null : await source.details(id);
    const next = JSON.stringify(node);
    if (id !== view.selected || next === shownDetails) return;
    shownDetails = next;
    const hadFocus = panel.contains(panel.getRootNode().activeElement);
    const close = button("×", () => choose(null), {
      class: "df-close",
      "aria-label": "Close details",
    });
    const box = state.boxes.find((each) => holds(each, id));
    fill(panel, node && [close, drawDetails(node, box, state.marks, choose, source.again)]);
    const focusable = node ? close : canvas.frame.querySelector('[tabindex="0"]');
    if (hadFocus) focusable?.focus({ preventScroll: true });
  }

  function paint() {
    body.hidden = false;
    width = root.clientWidth || width;
    const title = state.title && html("strong", { role: "heading", "aria-level": 1 }, state.title);
    fill(heading, title, html("span", { class: "df-facts" }, state.subtitle));
    root.dataset.run = state.status;
    cancel.hidden = !source.cancel || !["pending", "running", "paused"].includes(state.status);
    question.hidden ||= cancel.hidden;
    retry.hidden = !state.canRetry || !["failed", "cancelled"].includes(state.status);
    nextFailure.hidden = state.failures.length === 0;
    depth.hidden = !source.unfold || !state.hasFlows || depths.length < 2;
    depth.value = String(state.depth);
    player.element.hidden = timeline.hidden = phases.hidden = state.lanes.length === 0;
    const [statusKeys, phaseKeys] = drawLegends(state);
    fill(legend, statusKeys);
    fill(phases, phaseKeys);
    if (!timeline.hidden) {
      const [chart, move] = drawTimeline(state, Math.max(width, 480));
      moveCursor = move;
      fill(timeline, chart);
    }
    if (shownOutcome !== JSON.stringify(state.outcome))
      fill(outcome, drawOutcome(state.outcome, jump));
    shownOutcome = JSON.stringify(state.outcome);
    asks.paint(state.waiting);
    steering.paint(source.steer && !cancel.hidden ? state.teams : []);
    seek();
  }

  function show(next) {
    if (next.status !== state?.status) problem.textContent = "";
    state = next;
    paint();
    // A successful node's details do not change, and may be large.
    const settled = shownDetails && JSON.parse(shownDetails)?.status === "succeeded";
    if (view.selected !== null && !settled) attempt(paintDetails);
  }

  const unwatch = source.watch(show, (text) => {
    if (notice.textContent !== text) notice.textContent = text;
  });
  const resizes = new ResizeObserver(() => {
    if (state && root.clientWidth !== width) requestAnimationFrame(paint);
  });
  resizes.observe(root);
  return () => {
    player.stop();
    unwatch?.();
    resizes.disconnect();
    root.remove();
  };
}
