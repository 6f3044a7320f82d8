// All that waits for a person, in any run. The nearest deadline comes first.

import { makeAsks } from "../../../_views/static/asks.js";
import { button, fill, html } from "../../../_views/static/dom.js";
import { get, keepLooking, postApproval, postRejection } from "./api.js";
import { blank, keepInStep, problemLine, runAddress, setText } from "./parts.js";
import { drawSignal } from "./signals.js";

const INBOX_PAGE = 20;

export function showInbox(screen, changed) {
  const outcome = html("p", {
    class: "df-notice said",
    role: "status",
    "data-status": "succeeded",
    tabindex: -1,
  });
  const problem = problemLine();
  const empty = blank("Nothing waits for you", "Approvals from every run show here.");
  const reading = html("p", { class: "df-facts" });
  const signals = html("div", { class: "card signals" });
  const signalPart = html("section", { hidden: true }, html("h2", {}, "Signals"), signals);
  let most = INBOX_PAGE;
  let isDrawn = false;

  /** Says what became of the answer, and what the run needs to go on, if it cannot by itself. */
  async function answered(verb, { run, title }, action) {
    await action;
    const state = await get("view/state", { id: run }).catch(() => null);
    const link = html("a", { href: runAddress(run) }, title);
    fill(outcome, `${verb}: `, link, state?.hint && `. ${state.hint}`);
    outcome.focus({ preventScroll: true }); // The button that had the focus is about to go.
    looking.now();
    changed();
  }

  const asks = makeAsks({
    approve: (ask, edit) => answered("Approved", ask, postApproval(ask.run, ask.node, edit)),
    reject: (ask, reason) => answered("Rejected", ask, postRejection(ask.run, ask.node, reason)),
    about: (ask) => html("a", { href: runAddress(ask.run) }, ask.title),
  });
  const more = button("Show more", () => {
    most += INBOX_PAGE;
    looking.now();
  });
  empty.hidden = more.hidden = true;
  fill(
    screen,
    html("h1", {}, "Inbox"),
    outcome,
    problem,
    empty,
    asks.element,
    signalPart,
    reading,
    more,
  );

  /** The order is known only once every run has been read, and what is drawn never moves. */
  async function read() {
    let inbox = await get("view/inbox", { most });
    while (inbox.unread && !isDrawn && reading.isConnected) {
      setText(reading, `Reading ${inbox.unread.toLocaleString()} more runs…`);
      inbox = await get("view/inbox", { most });
    }
    return inbox;
  }

  function show(inbox) {
    isDrawn = true;
    asks.paint(inbox.asks);
    keepInStep(signals, inbox.signals, (signal) =>
      drawSignal(signal.run, signal, () => answered("Sent", signal)),
    );
    signalPart.hidden = !inbox.signalCount;
    empty.hidden = inbox.askCount + inbox.signalCount + inbox.unread > 0;
    more.hidden = Math.max(inbox.askCount, inbox.signalCount) <= most;
    setText(reading, "");
    setText(problem, "");
    return 1000;
  }

  const fail = (error) => setText(problem, error.status ? error.message : "");
  const looking = keepLooking(read, show, fail);
  return looking.stop;
}
