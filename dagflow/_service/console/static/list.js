// The list of runs, with its search, its filter and its pages.

import { button, dateOf, fill, html } from "../../../_views/static/dom.js";
import { get, keepLooking } from "./api.js";
import { ago, keepInStep, problemLine, runAddress, setText } from "./parts.js";

const STATUSES = ["running", "paused", "pending", "succeeded", "failed", "cancelled"];
const TYPING = 200; // Milliseconds with no key, after which a search starts.

function drawRow(run) {
  const status = run.status === "paused" ? "waiting" : run.status;
  return html(
    "a",
    { href: runAddress(run.id), "data-run": run.id },
    html("b", {}, run.title),
    html(
      "small",
      {},
      html("span", { "data-status": status }, run.status),
      html("time", { title: dateOf(run.created) }, run.when),
      html("span", { class: "cost" }, run.spent?.join(" · ")),
    ),
    run.tags.length > 0 && html("small", {}, run.tags.join(" · ")),
  );
}

/** `onList` is given the newest run's id, or null, whenever the whole list has been read. */
export function makeList(element, onList) {
  const rows = html("div", { class: "rows" });
  const note = html("p", { class: "df-facts", role: "status" });
  const problem = problemLine();
  let isFresh = false; // What is listed answers an earlier question.
  let starts = [null]; // The `before` of each page up to this one.
  let [older, chosen, typing, looking, asked] = [null, null];

  function turnTo(pages) {
    starts = pages;
    older = null;
    isFresh = true;
    rows.scrollTop = 0;
    looking?.now();
  }

  const search = html("input", {
    type: "search",
    placeholder: "Search",
    title: "Words of a title, an id, or a tag as NAME=VALUE",
    "aria-label": "Search runs",
    maxlength: 1000,
    oninput() {
      clearTimeout(typing);
      typing = setTimeout(turnTo, TYPING, [null]);
    },
  });
  const filter = html(
    "select",
    { "aria-label": "Status", onchange: () => turnTo([null]) },
    html("option", { value: "" }, "All"),
    STATUSES.map((value) => html("option", { value }, value)),
  );
  const back = button("‹ Newer", () => starts.length > 1 && turnTo(starts.slice(0, -1)));
  const forth = button("Older ›", () => older && turnTo([...starts, older]));
  const pager = html("div", { class: "row pager", hidden: true }, back, forth);
  fill(
    element,
    html("div", { class: "row finder", role: "search" }, search, filter),
    problem,
    rows,
    note,
    pager,
  );

  rows.addEventListener("keydown", (event) => {
    const next = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
    if (!next) return;
    event.preventDefault();
    event.target[next]?.focus();
  });

  /** A search goes through the journal a stretch at a time, until it has filled a page. */
  async function read() {
    const query = { words: search.value.trim(), status: filter.value };
    asked = query;
    const page = await get("view/runs", { ...query, before: starts.at(-1) });
    while (page.older && page.runs.length < page.size && asked === query) {
      if (isFresh) setText(note, "Searching older runs…");
      const more = await get("view/runs", { ...query, before: page.older });
      Object.assign(page, { runs: [...page.runs, ...more.runs], older: more.older, wasLong: true });
    }
    return { ...page, isNarrowed: Boolean(query.words || query.status || starts.length > 1) };
  }

  function mark() {
    for (const row of rows.children) row.ariaCurrent = row.dataset.run === chosen ? "true" : null;
  }

  function show(page) {
    if (rows.matches(":active")) return 100; // To move a link while it is pressed loses the click.
    const focused = rows.contains(document.activeElement) && document.activeElement.dataset.run;
    keepInStep(
      rows,
      page.runs.map((run) => ({ ...run, when: ago(run.created) })),
      drawRow,
    );
    if (focused)
      [...rows.children].find((row) => row.dataset.run === focused)?.focus({ preventScroll: true });
    mark();
    older = page.older;
    isFresh = false;
    back.ariaDisabled = starts.length === 1;
    forth.ariaDisabled = !older;
    pager.hidden = starts.length === 1 && !older;
    setText(problem, "");
    setText(note, page.runs.length ? "" : page.isNarrowed ? "No run matches." : "No runs yet.");
    if (!page.isNarrowed) onList(page.runs[0]?.id ?? null);
    return page.wasLong ? 120_000 : search.value ? 5000 : 1000;
  }

  const fail = (error) => setText(problem, error.status ? error.message : "");

  return {
    search,
    refresh: () => looking?.now(),
    /** `id` is the run to mark. A list that is not shown asks for nothing. */
    update(isShown, id) {
      chosen = id;
      mark();
      if (isShown && looking) return;
      looking?.stop();
      asked = null;
      looking = isShown ? keepLooking(read, show, fail) : undefined;
    },
  };
}
