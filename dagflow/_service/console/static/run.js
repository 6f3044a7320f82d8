// One run: the shared view, with the text that is being written, signals, and a box for a reply.

import { dateOf, ENDED, fill, html } from "../../../_views/static/dom.js";
import { mount } from "../../../_views/static/view.js";
import { get, keepLooking, post, postApproval, postRejection } from "./api.js";
import { drawReply } from "./form.js";
import { blank, keepInStep, runAddress, setText, threadAddress } from "./parts.js";
import { drawSignal } from "./signals.js";

function drawAbout(id, state) {
  const thread = state.turn?.name;
  return [
    html("code", {}, id),
    html("span", {}, dateOf(state.created)),
    thread && html("a", { href: threadAddress(thread) }, `Thread: ${thread}`),
    state.tags.map((tag) => html("span", { class: "tag" }, tag)),
    state.goal &&
      html("details", {}, html("summary", {}, "The whole goal"), html("p", {}, state.goal)),
  ];
}

function paintWriting(element, writing) {
  keepInStep(
    element,
    writing.map(({ node, writer }) => ({ node, writer })),
    ({ writer }) =>
      html(
        "div",
        {},
        html("h2", {}, `${writer} is writing`),
        html("div", { class: "tail" }, html("p", {})),
      ),
  );
  for (const [at, text] of element.querySelectorAll("p").entries()) setText(text, writing[at].text);
}

export function showRun(screen, offer, id, changed) {
  const about = html("div", { class: "row about" });
  const missing = html("div", { role: "alert" });
  const hint = html("p", { class: "df-notice", role: "status", "data-status": "running" });
  const [writing, signals, reply] = ["writing", "signals", "reply"].map((name) =>
    html("div", { class: name }),
  );
  const holder = html("div", { hidden: true });
  const back = html("a", { href: "#/runs", class: "back" }, "‹ Runs");
  let [state, depth, looking] = [null, null];

  async function acted(action) {
    await action;
    await looking.now();
    changed();
  }

  function paint(next) {
    if (!state) {
      fill(about, drawAbout(id, next));
      fill(reply, next.turn && drawReply(offer, next.turn));
      document.title = `${next.title} · dagflow`;
    }
    state = next;
    reply.hidden = ![...ENDED, "paused"].includes(state.status);
    setText(hint, state.hint);
    paintWriting(writing, state.writing);
    keepInStep(signals, state.signals, (signal) => drawSignal(id, signal, acted));
  }

  function watch(show) {
    const read = () => get("view/state", { id, depth, known: state?.version ?? "" });
    const shown = (next) => {
      holder.hidden = false;
      fill(missing);
      if (next) {
        paint(next);
        show(next);
      }
      return ENDED.includes(state.status) ? 2000 : state.status === "paused" ? 700 : 200;
    };
    const failed = (error) => {
      if (!error.status || missing.firstChild) return;
      holder.hidden = error.status === 404 || !state;
      const title = error.status === 404 ? "There is no such run" : "This run cannot be read";
      fill(
        missing,
        blank(title, error.status === 404 ? `No run here has the id “${id}”.` : error.message),
      );
    };
    looking = keepLooking(read, shown, failed);
    return looking.stop;
  }

  fill(screen, back, about, missing, holder);
  return mount(holder, {
    watch,
    extra: html("div", {}, hint, writing, signals, reply),
    unfold(next) {
      depth = next;
      return looking.now();
    },
    details: (node) => get("view/details", { id, node }),
    approve: (node, edit) => acted(postApproval(id, node, edit)),
    reject: (node, reason) => acted(postRejection(id, node, reason)),
    async again(node, json) {
      const body = `{"node":${JSON.stringify(node)},"value":${json}}`;
      location.hash = runAddress((await post("view/again", { id }, body)).id);
      changed();
    },
    steer: (instruction, team) =>
      acted(post("view/steer", { id }, JSON.stringify({ instruction, team }))),
    cancel: () => acted(post("view/cancel", { id })),
    retry: () => acted(post(`runs/${encodeURIComponent(id)}/retry`, {})),
  });
}
