// The forms that start a run: a new one, or the next turn of a thread.

import { button, fill, forgetDraft, html, keepDraft } from "../../../_views/static/dom.js";
import { jsonOf, post } from "./api.js";
import { blank, jsonTyped, makeForm, problemLine, runAddress } from "./parts.js";

const NUMBERS = {
  integer: [/^-?(0|[1-9]\d*)$/, "Type a whole number, such as 12."],
  number: [/^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/, "Type a number, such as 1.5."],
};
const KIND_NOTES = {
  text: "Text",
  integer: "A whole number",
  number: "A number",
  any: "JSON or text",
};
let fieldCount = 0;

/** `read` gives its value as JSON text, or undefined. `check` calls it, and shows its error here. */
function labelled(label, control, note, read) {
  const id = `field-${++fieldCount}`;
  const problem = problemLine();
  control.id = id;
  problem.id = `${id}-problem`;
  control.setAttribute("aria-describedby", `${id}-note ${problem.id}`);

  function check() {
    problem.textContent = "";
    control.ariaInvalid = null;
    try {
      return read();
    } catch (error) {
      problem.textContent = error.message;
      control.ariaInvalid = true;
    }
  }

  const notes = html("small", { id: `${id}-note`, class: "df-facts" }, note);
  const element = html(
    "div",
    { class: "field" },
    html("label", { for: id }, label),
    control,
    notes,
    problem,
  );
  return { element, check };
}

function parameterField({ name, kind, type, choices, required, default: usual }) {
  const options = kind === "flag" ? ["true", "false"] : choices;
  const control = options.length
    ? html(
        "select",
        {},
        ["", ...options].map((value) => html("option", { value }, value || "—")),
      )
    : html(kind === "json" ? "textarea" : "input", {
        class: kind === "json" && "df-code",
        autocomplete: "off",
      });
  const what = kind === "json" ? `JSON for ${type}` : KIND_NOTES[kind];
  const need = required ? "Required" : usual === null ? "Optional" : `Default: ${usual}`;
  return labelled(name, control, [what, need].filter(Boolean).join(". "), () => {
    const text = control.value.trim();
    if (!text && required) throw new Error("This is required.");
    if (!text) return undefined;
    if (kind === "text" || kind === "choice") return JSON.stringify(control.value);
    if (kind in NUMBERS && !NUMBERS[kind][0].test(text)) throw new Error(NUMBERS[kind][1]);
    return jsonTyped(text, kind === "any");
  });
}

function goalField(label, goal, rows, place = "") {
  const control = html("textarea", { rows, placeholder: goal.default });
  keepDraft(control, `${location.hash} ${label} ${place}`);
  return labelled(label, control, "", () => {
    if (control.value.trim()) return JSON.stringify(control.value);
    if (goal.required) throw new Error("Say what you want done.");
  });
}

function tagsField() {
  const control = html("textarea", { rows: 1, placeholder: "customer=42" });
  return labelled("Tags", control, "NAME=VALUE, one on each line. Optional", () => {
    const lines = control.value.split("\n").filter((line) => line.trim());
    const pairs = lines.map((line) => {
      const pair = line.match(/^\s*([^=]+?)\s*=\s*(.*?)\s*$/);
      if (!pair) throw new Error(`Write “${line}” as NAME=VALUE.`);
      return pair.slice(1);
    });
    return pairs.length ? JSON.stringify(Object.fromEntries(pairs)) : undefined;
  });
}

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Choose it again.`));
    reader.readAsDataURL(file);
  });
}

function filesField(maxBody) {
  const control = html("input", { type: "file", multiple: true });
  // Base64 makes three bytes into four, and the rest of the form needs some room too.
  const room = Math.floor((maxBody - Math.min(20_000, maxBody / 10)) * 0.00075) * 1000;
  const most = `${Math.floor(room / 1000).toLocaleString()} kB`;
  const clear = button(
    "Remove the files",
    () => {
      control.value = "";
      control.dispatchEvent(new Event("change"));
      control.focus();
    },
    { hidden: true },
  );
  const field = labelled("Files", control, `Text, images or PDFs, up to ${most} in all`, () => {
    const size = [...control.files].reduce((sum, file) => sum + file.size, 0);
    if (size > room) throw new Error(`These are over ${most}. Send less, or raise --max-body.`);
  });
  control.addEventListener("change", () => {
    clear.hidden = !control.files.length;
    field.check();
  });
  field.element.append(clear);

  async function encoded() {
    const upload = async (file) => ({ name: file.name, base64: await base64Of(file) });
    const uploads = await Promise.all([...control.files].map(upload));
    return uploads.length ? JSON.stringify(uploads) : undefined;
  }

  return { ...field, encoded };
}

/** `read` gives the body's values as JSON texts. Nothing is sent while a field has an error. */
function startingForm(label, read, files, ...children) {
  const problem = problemLine();
  let sent;

  async function send() {
    const texts = read();
    files?.check();
    const wrong = form.querySelector('[aria-invalid="true"]');
    if (wrong) return wrong.focus();
    const body = jsonOf({ ...texts, files: await files?.encoded() });
    // The same body again, after a reply that was lost, must not start a second run.
    if (body !== sent?.body)
      sent = { body, key: crypto.getRandomValues(new Uint32Array(4)).join() };
    const { id } = await post("runs", {}, body, { "Idempotency-Key": sent.key });
    sent = undefined;
    for (const field of form.querySelectorAll("textarea")) forgetDraft(field);
    location.hash = runAddress(id);
  }

  const submit = html("button", { class: "df-primary" }, label);
  const keys = html("small", { class: "df-facts keys" }, "or Ctrl+Enter");
  const form = makeForm(
    { class: "form" },
    problem,
    send,
    children,
    problem,
    html("div", { class: "row" }, submit, keys),
  );
  return form;
}

const quoted = (text) => (text ? JSON.stringify(text) : undefined);

function formFor(offered, maxBody, thread) {
  const goal =
    offered.goal && goalField(thread ? "Message" : "Goal", offered.goal, 4, offered.graph);
  const fields = offered.fields.map((field) => [field.name, parameterField(field)]);
  const files = offered.files ? filesField(maxBody) : undefined;
  const name = html("input", { value: thread, maxlength: 200, autocomplete: "off" });
  const note = "Name a conversation, new or old, to go on with it afterwards. Optional";
  const threadField =
    offered.thread && labelled("Thread", name, note, () => quoted(name.value.trim()));
  const review = html("input", { type: "checkbox" });
  const tags = tagsField();
  const read = () => ({
    graph: quoted(offered.graph),
    goal: goal?.check(),
    input: jsonOf(Object.fromEntries(fields.map(([key, field]) => [key, field.check()]))),
    thread: threadField ? threadField.check() : undefined,
    tags: tags.check(),
    approve_plan: review.checked ? "true" : undefined,
  });
  return startingForm(
    thread ? "Send" : "Start run",
    read,
    files,
    offered.about && html("p", { class: "df-facts" }, offered.about),
    [goal, ...fields.map(([, field]) => field), files, threadField, tags].map(
      (field) => field?.element,
    ),
    offered.plans &&
      !thread &&
      html("label", { class: "row" }, review, "Let me approve the plan first"),
  );
}

/** A choice of what to run, and the form for that. With `thread`, only what can take a turn. */
export function drawStarter(offer, thread = "") {
  const offered = offer.forms.filter((form) => !thread || form.thread);
  if (!offered.length) return null;
  const forms = offered.map((form) => formFor(form, offer.maxBody, thread));
  const slot = html("div", {}, forms[0]);
  const choice = html(
    "select",
    { onchange: () => fill(slot, forms[choice.selectedIndex]) },
    offered.map((form) => html("option", {}, form.graph ?? "A goal")),
  );
  return html("div", { class: "card starter" }, labelled("What to run", choice, "").element, slot);
}

/** The next turn goes to the same graph as `turn`, with the same input and tags. */
export function drawReply(offer, turn) {
  const offered = offer.forms.find((form) => form.graph === turn.graph);
  if (!offered?.goal || !turn.same) return null;
  const goal = goalField("Go on in this thread", { required: true, default: null }, 2);
  const files = offered.files ? filesField(offer.maxBody) : undefined;
  const texts = { ...turn.same, graph: quoted(turn.graph), thread: quoted(turn.thread) };
  const more = files && html("details", {}, html("summary", {}, "Attach files"), files.element);
  return startingForm("Send", () => ({ ...texts, goal: goal.check() }), files, goal.element, more);
}

export function showNew(screen, offer) {
  const none = blank(
    "This console starts no runs",
    "It has none of your code. Use dagflow serve or dagflow run.",
  );
  fill(screen, html("h1", {}, "New run"), drawStarter(offer) ?? none);
}
