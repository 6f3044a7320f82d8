// The conversations that the journal keeps.

import { drawMarkdown } from "../../../_views/static/answer.js";
import { fill, html } from "../../../_views/static/dom.js";
import { get, keepLooking } from "./api.js";
import { drawReply, drawStarter } from "./form.js";
import { keepInStep, problemLine, runAddress, setText, threadAddress } from "./parts.js";

const SLOWLY = 3000;

export function showThreads(screen) {
  const rows = html("div", { class: "rows" });
  const note = html("p", { class: "df-facts", role: "status" });
  const search = html("input", {
    type: "search",
    placeholder: "Search names",
    "aria-label": "Search threads",
    oninput: () => looking.now(),
  });
  const finder = html("div", { class: "row finder" }, search);
  fill(screen, html("h1", {}, "Threads"), html("div", { class: "card" }, finder, rows, note));

  function show({ names, count }) {
    keepInStep(rows, names, (name) =>
      html("a", { href: threadAddress(name) }, html("b", {}, name)),
    );
    const none = search.value
      ? "No thread matches."
      : "No threads yet. A run that names one begins it.";
    const rest =
      count > names.length ? `The latest ${names.length} of ${count.toLocaleString()}.` : "";
    setText(note, count ? rest : none);
    return SLOWLY;
  }

  const read = () => get("view/threads", { words: search.value.trim() });
  const looking = keepLooking(read, show, (error) => setText(note, error.message));
  return looking.stop;
}

function drawMessage([, { role, name, body }]) {
  return html(
    "div",
    { class: `card message ${role}` },
    html("h2", {}, name || role),
    html("div", { class: "df-markdown" }, drawMarkdown(body)),
  );
}

export function showThread(screen, offer, name) {
  const messages = html("div", { class: "messages" });
  const note = html("p", { class: "df-facts" });
  const problem = problemLine();
  const next = html("div", {});
  const latest = html("p", { class: "df-facts" });
  fill(screen, html("h1", {}, name), problem, note, messages, latest, next);

  function offerNextTurn(turn) {
    const reply = turn && drawReply(offer, turn);
    if (turn && turn.status !== "succeeded") {
      const link = html("a", { href: runAddress(turn.run) }, turn.goal || turn.run);
      fill(latest, `The latest turn is ${turn.status}: `, link);
    }
    fill(next, reply ? html("div", { class: "card starter" }, reply) : drawStarter(offer, name));
  }

  if (offer.forms.length) get("view/turn", { name }).then(offerNextTurn, () => offerNextTurn(null));

  function show(thread) {
    const left = thread.count - thread.messages.length;
    keepInStep(
      messages,
      thread.messages.map((message, at) => [left + at, message]),
      drawMessage,
    );
    const earlier = left ? `${left.toLocaleString()} earlier messages are left out.` : "";
    setText(note, thread.count ? earlier : "This thread has no finished turn yet.");
    setText(problem, "");
    return SLOWLY;
  }

  const fail = (error) => setText(problem, error.status ? error.message : "");
  return keepLooking(() => get("view/thread", { name }), show, fail).stop;
}
