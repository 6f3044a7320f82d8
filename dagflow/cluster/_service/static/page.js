// The service's page: a list of runs, and the view of the one that the address names.

async function ask(path, body) {
  const headers = { "Content-Type": "application/json", "X-Dagflow-Page": "1" };
  const post = body && { method: "POST", headers, body: JSON.stringify(body) };
  const reply = await fetch(path, post);
  const data = await reply.json();
  if (!reply.ok) throw new Error(data.error);
  return data;
}

/** Calls `look` until it gives false or is stopped. A slow answer earns a longer rest. */
function keepLooking(look, every) {
  let stopped = false;
  (async () => {
    while (!stopped) {
      const began = performance.now();
      // The service may be restarting.
      if (!document.hidden && (await look(() => stopped).catch(() => true)) === false) return;
      const rest = Math.min(Math.max(every, 10 * (performance.now() - began)), 5000);
      await new Promise((done) => setTimeout(done, rest));
    }
  })();
  return () => (stopped = true);
}

function served(id) {
  const query = { id };
  const act = (action, body) => ask(`runs/${encodeURIComponent(id)}/${action}`, body);
  const state = () => ask(`view/state?${new URLSearchParams(query)}`);
  let showState;
  return {
    watch(show) {
      showState = show;
      let last;
      return keepLooking(async (isStopped) => {
        const now = await state();
        const text = JSON.stringify(now);
        if (!isStopped() && text !== last) show(now);
        last = text;
        return !ENDED.includes(now.status);
      }, 400);
    },
    async unfold(depth) {
      if (depth === null) delete query.depth;
      else query.depth = depth;
      showState(await state());
    },
    details: (node) => ask(`view/details?${new URLSearchParams({ id, node })}`),
    approve: (node, edit) => act("approve", { node, value: edit.value }),
    reject: (node, reason) => act("reject", { node, reason }),
    cancel: () => act("cancel", {}),
  };
}

const chosen = () => decodeURIComponent(location.hash.slice(1));
let listed, unmount;

function runLink(run) {
  const link = { href: `#${encodeURIComponent(run.id)}`, "data-status": run.status };
  const when = new Date(run.created * 1000).toLocaleString();
  return html(
    "a",
    { ...link, "aria-current": run.id === chosen() },
    html("b", {}, run.title || run.id),
    html("small", {}, html("span", {}, run.status), ` · ${when}`),
  );
}

async function list() {
  const runs = await ask("runs");
  const text = JSON.stringify([chosen(), runs]);
  // Replacing a link while it is pressed would lose the click.
  if (text === listed || document.querySelector("#runs :active")) return;
  listed = text;
  const links = runs.length ? runs.map(runLink) : html("p", {}, "No runs yet.");
  fill(document.getElementById("runs"), links);
  if (!chosen() && runs.length) location.replace(`#${encodeURIComponent(runs[0].id)}`);
}

function showChosen() {
  unmount?.();
  unmount = chosen() ? mount(document.getElementById("view"), served(chosen())) : null;
}

addEventListener("hashchange", () => {
  showChosen();
  list();
});
showChosen();
keepLooking(list, 1000);
