// The console's frame: which screen the address names, the inbox's badge, and the keys.
//
//   #ID   #/runs   #/inbox   #/threads   #/threads/NAME   #/new

import { FONT, fill, html } from "../../../_views/static/dom.js";
import { get, keepLooking } from "./api.js";
import { showNew } from "./form.js";
import { showInbox } from "./inbox.js";
import { makeList } from "./list.js";
import { blank, runAddress, setText } from "./parts.js";
import { showRun } from "./run.js";
import { showThread, showThreads } from "./threads.js";

const TITLES = { runs: "Runs", inbox: "Inbox", threads: "Threads", new: "New run" };
const shell = document.querySelector(".console");
const content = document.getElementById("screen");
const isWide = matchMedia("(min-width: 861px)"); // As in `console.css`.
let offer, leaveScreen;

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // A stray percent sign stands for itself.
  }
}

/** The tab that the address is under, and the run or the thread that it names. */
function place() {
  const address = location.hash.slice(1) || "/runs";
  if (!address.startsWith("/")) return ["runs", decoded(address)];
  const [, tab, ...rest] = address.split("/");
  return [tab, decoded(rest.join("/"))];
}

function refreshCounts() {
  badge.now();
  runList.refresh();
}

function showScreen(tab, name) {
  if (tab === "runs" && name) return showRun(content, offer, name, refreshCounts);
  if (tab === "runs")
    return fill(content, blank("Choose a run", "Its answer and its graph show here."));
  if (tab === "inbox") return showInbox(content, badge.now);
  if (tab === "threads") return name ? showThread(content, offer, name) : showThreads(content);
  if (tab === "new") return showNew(content, offer);
  fill(content, blank("There is no such page", html("a", { href: "#/runs" }, "Go to the runs")));
}

function route() {
  const [tab, name] = place();
  leaveScreen?.();
  shell.dataset.screen = tab === "runs" && name ? "run" : tab === "runs" ? "runs" : "other";
  document.title = Object.hasOwn(TITLES, tab) ? `${TITLES[tab]} · dagflow` : "dagflow";
  for (const link of shell.querySelectorAll("[data-tab]")) {
    link.ariaCurrent = link.dataset.tab === tab ? "page" : null;
  }
  runList.update(tab === "runs", name);
  if (shell.dataset.screen === "runs") runList.refresh();
  leaveScreen = showScreen(tab, name);
}

/** With room for both panes and no run chosen, the newest opens. */
function openNewest(id) {
  if (shell.dataset.screen !== "runs" || !isWide.matches) return;
  if (id !== null) {
    history.replaceState(null, "", runAddress(id));
    route();
  } else if (!content.querySelector(".first")) {
    const start =
      offer.forms.length && html("a", { href: "#/new", class: "action" }, "Start a run");
    fill(content, blank("Nothing has run yet", start || "Runs show here as they are recorded."));
    content.firstChild.classList.add("first");
  }
}

const runList = makeList(document.getElementById("runs"), openNewest);
const badge = keepLooking(
  () => get("view/inbox"),
  ({ askCount }) => {
    setText(document.getElementById("badge"), askCount ? askCount.toLocaleString() : "");
    return 2000;
  },
);

function begin(offered) {
  offering.stop();
  offer = offered;
  shell.querySelector('[data-tab="new"]').hidden = !offer.forms.length;
  shell.querySelector('[data-tab="threads"]').hidden = !offer.hasThreads;
  document.getElementById("journal").textContent = offer.journal ?? "";
  addEventListener("hashchange", () => {
    route();
    scrollTo(0, 0);
    const first =
      place()[0] === "new" && content.querySelector("form :is(textarea, input, select)");
    (first || content).focus({ preventScroll: true });
  });
  route();
}

shell.style.fontFamily = FONT;
document.getElementById("skip").addEventListener("click", () => content.focus());
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, textarea, select");
  if (event.key !== "/" || isTyping || !runList.search.offsetParent) return;
  event.preventDefault();
  runList.search.focus();
});
const offering = keepLooking(
  () => get("view/offer"),
  begin,
  (error) => error.status && fill(content, blank("The console cannot start", error.message)),
);
