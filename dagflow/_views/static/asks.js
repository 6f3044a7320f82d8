// The approvals that wait for a person, each with its value to edit.

import { button, dateOf, forgetDraft, hasDraft, html, keepDraft } from "./dom.js";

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
  keepDraft(editor, `${ask.node} ${ask.since}`);
  if (ask.refused) problem.textContent = `An answer was refused: ${ask.refused}`;
  const reason = html("input", { placeholder: "Reason (optional)", "aria-label": "Reason" });
  const send = (action) => async () => {
    problem.textContent = "";
    try {
      element.isAnswering = true;
      await answer(action);
      forgetDraft(editor);
      element.dataset.answered = "";
      element.disabled = true;
    } catch (error) {
      element.isAnswering = false;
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
  const warning =
    ask.undoes > 0 &&
    html(
      "p",
      { class: "df-notice" },
      `If this fails the run, its finished steps are undone (${ask.undoes}).`,
    );
  const second = html(
    "div",
    { hidden: true },
    warning,
    reason,
    reject,
    button("Back", asking(false)),
  );
  for (const [field, send] of [
    [editor, approve],
    [reason, () => reject.click()],
  ]) {
    field.addEventListener("keydown", (event) => {
      const isSending = event.key === "Enter" && (event.ctrlKey || event.metaKey);
      if (isSending && actions.approve && !element.isGone) send();
    });
  }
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
  /** What was typed stays until its writer dismisses it. */
  element.leave = () => {
    if (element.isAnswering || !(hasDraft(editor) || reason.value)) return element.remove();
    element.isGone = editor.readOnly = true;
    problem.textContent = "This no longer waits here. Someone else may have answered it.";
    first.replaceChildren(button("Dismiss", () => element.remove()));
    [first.hidden, second.hidden] = [false, true];
  };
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
      const key = JSON.stringify({ ...ask, undoes: ask.undoes > 0 });
      drawn.set(key, before.get(key) ?? element.appendChild(drawAsk(ask, actions, answer)));
    }
    for (const [key, old] of before) if (!drawn.has(key)) old.leave();
  }

  return { element, paint };
}
