// Requests to the service. Every address is relative, so the console works under any prefix.

const PATIENCE = 30_000; // Milliseconds.

/** An error with no `status` is about the connection, and the banner says so too. */
function failure(message, status) {
  if (!status) document.getElementById("connection").textContent = message;
  return Object.assign(new Error(message), { status });
}

async function request(path, query, options) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== "");
  // Not the whole address of the page, as `fetch` refuses one that has a password in it.
  const url = new URL(`${path}?${new URLSearchParams(given)}`, location.origin + location.pathname);
  let reply, text;
  try {
    reply = await fetch(url, { redirect: "manual", cache: "no-store", ...options });
    text = await reply.text();
  } catch {
    throw failure("The service does not answer, so what you see may be out of date.");
  }
  if (reply.status === 401 || reply.type === "opaqueredirect") {
    throw failure("You are no longer logged in. Reload the page.");
  }
  if (!reply.headers.get("content-type")?.includes("json")) {
    throw failure(`The service is not working (HTTP ${reply.status}).`);
  }
  document.getElementById("connection").textContent = "";
  const data = JSON.parse(text);
  if (!reply.ok) throw failure(data.error ?? `HTTP ${reply.status}`, reply.status);
  return data;
}

export const get = (path, query = {}) =>
  request(path, query, { signal: AbortSignal.timeout(PATIENCE) });

/** `body` is JSON text, and never passes through a number of JavaScript's, which would round it. */
export function post(path, query, body = "{}", more = {}) {
  const headers = { "Content-Type": "application/json", "X-Dagflow-Page": "1", ...more };
  return request(path, query, { method: "POST", headers, body });
}

/** The text of an object, from its values as JSON texts. Those that are undefined are left out. */
export function jsonOf(texts) {
  const given = Object.entries(texts).filter(([, text]) => text !== undefined);
  return `{${given.map(([key, text]) => `${JSON.stringify(key)}:${text}`).join(",")}}`;
}

export function postApproval(id, node, edit) {
  const value = edit.json ?? JSON.stringify(edit.value);
  return post("view/approve", { id }, jsonOf({ node: JSON.stringify(node), value }));
}

export const postRejection = (id, node, reason) =>
  post("view/reject", { id }, JSON.stringify({ node, reason }));

/**
 * Gives what `read` gives to `show`, or its error to `fail`, again and again. `show` may return the
 * milliseconds to rest. A slow answer earns a longer rest, and a hidden tab asks nothing.
 */
export function keepLooking(read, show, fail = () => {}) {
  let timer;
  let round = 0;

  async function now() {
    const [mine, began] = [++round, performance.now()];
    let rest;
    clearTimeout(timer);
    try {
      const data = await read();
      if (mine === round) rest = show(data);
    } catch (error) {
      if (mine === round) fail(error);
    }
    if (mine !== round) return;
    const earned = Math.min(4 * (performance.now() - began), 10_000);
    timer = setTimeout(whenSeen, Math.max(rest ?? 1500, earned));
  }

  const whenSeen = () => document.hidden || now();
  document.addEventListener("visibilitychange", whenSeen);
  now();
  return {
    now,
    stop() {
      round++;
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", whenSeen);
    },
  };
}
