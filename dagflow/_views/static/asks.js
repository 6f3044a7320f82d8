// The approvals that wait for a person, each with its value to edit.

import { button, dateOf, html } from "./dom.js";

const REST = 1500; // Milliseconds after an answer, so that a second click approves nothing unread.

/** The edit to send: nothing if the text is as it was. */
function editOf(ask, text) {
  if (ask.format === null || text === ask.text.replace(/\r\n?/g, "\n")) return {};
  if (ask.format === "text") return { value: text };
  if (ask.format === "message") return { value: { ...ask.message, content: text } };
  try {
    return { value: JSON.parse(text), json: text }; // The text keeps long numbers exact.
  } catch (error) {
    throw new Error(`This is not valid JSON: ${error.message}`);
  }
}

function drawAsk(ask, actions, answer) {
  const problem = html("p", { class: "df-problem", role: "alert" });
  const editor = html("textarea", {
    "aria-label": ask.format === "json" ? "Value to approve, as JSON" : "Text to approve",
    class: ask.format === "json" && "df-code",
    rows: Math.min(16, ask.text.split("\n").length + 1 + Math.floor(ask.text.length / 120)),
    readonly: !actions.approve || ask.format === null,
    spellcheck: String(ask.format !== "json"),
  });
  editor.value = ask.text;
  const reason = html("input", { placeholder: "Reason (optional)", "aria-label": "Reason" });
  const send = (action) => async () => {
    problem.textContent = "";
    try {
      await answer(action);
      element.dataset.answered = "";
      element.disabled = true;
    } catch (error) {
      problem.textContent = error.message;
    }
  };
  const asking = (isRejecting) => () => {
    [first.hidden, second.hidden] = [isRejecting, !isRejecting];
    (isRejecting ? reason : editor).focus();
  };
  const approve = send(() => actions.approve(ask, editOf(ask, editor.value)));
  const first = html(
    "div",
    {},
    actions.approve && button("Approve", approve, { class: "df-primary" }),
    actions.approve && button("Reject…", asking(true)),
    actions.show && button("Show in the graph", () => actions.show(ask)),
  );
  const reject = button(
    "Reject",
    send(() => actions.reject(ask, reason.value)),
  );
  const second = html("div", { hidden: true }, reason, reject, button("Back", asking(false)));
  const due = ask.deadline && html("b", {}, `Answer by ${dateOf(ask.deadline)}`);
  const about = actions.about?.(ask);
  const element = html(
    "fieldset",
    { "data-status": "waiting", "data-ask": ask.node },
    html("legend", {}, `◆ ${ask.question}`),
    (about || due) && html("p", { class: "df-facts" }, about, about && due && " · ", due),
    editor,
    problem,
    first,
    second,
  );
  return element;
}

/**
 * `actions` may have approve(ask, edit), reject(ask, reason), show(ask), and about(ask), which gives
 * a caption. An edit is empty, or has a `value` and perhaps its `json`. `paint(asks)` leaves alone
 * those that it has drawn, so that half-typed text survives and nothing moves down under a pointer.
 */
export function makeAsks(actions) {
  const element = html("fieldset", { class: "df-asks", "aria-label": "Waiting for you" });
  let drawn = new Map();

  async function answer(action) {
    element.disabled = true;
    try {
      await action();
    } catch (error) {
      element.disabled = false;
      throw error;
    }
    setTimeout(() => element.removeAttribute("disabled"), REST);
  }

  function paint(asks) {
    const before = drawn;
    drawn = new Map();
    for (const ask of asks) {
      const key = JSON.stringify(ask);
      drawn.set(key, before.get(key) ?? element.appendChild(drawAsk(ask, actions, answer)));
    }
    for (const [key, old] of before) if (!drawn.has(key)) old.remove();
  }

  return { element, paint };
}
