// Asks for /status once a second and shows it.

import { duration, el, meter, mishaps, number, patch, table } from "./elements.js";
import { poolCard } from "./pool.js";

/** @import { Caller, Replica, Status } from "./status.js" */

const PAUSE_MS = 1000;
const PATIENCE_MS = 5000;

/**
 * @param {Status | null} status the last that arrived
 * @param {boolean} live whether it arrived just now
 */
function page(status, live) {
  const state = live && status ? status.state : "unreachable";
  const tone = { ready: "clear", starting: "busy", draining: "busy", unreachable: "trouble" }[state];
  const notices = live && status ? warnings(status) : ["The gateway does not answer. Any figures below are old."];
  return el("body", [
    el("header", [
      el("img", [], { src: "page/icon.svg", alt: "" }),
      el("h1", ["dvgate"]),
      el(`span.pill.${tone}`, [state]),
      el("span.quiet", [status && `${status.version} · up ${duration(Math.max(1, status.uptime_seconds))}`]),
      el("nav", [el("a", ["JSON"], { href: "status" }), el("a", ["Metrics"], { href: "metrics" })]),
    ]),
    el("div", notices.map((notice) => el("p.notice.trouble", [notice])), { role: "alert" }),
    status &&
      el(live ? "main" : "main.stale", [
        ...status.pools.map(poolCard),
        el("div.pair", [callers(status.callers), jobs(status.jobs)]),
        status.replicas.length > 0 && replicas(status.replicas, status.store_reachable),
      ]),
  ]);
}

/** @param {Status} status */
function warnings({ state, last_reload_successful, store_reachable }) {
  return [
    state === "draining" && "Draining: accepted calls are finishing, and no new ones are taken.",
    !last_reload_successful && "The last reload failed, so older settings are in force. The log says why.",
    !store_reachable && "The job store is out of reach. New jobs are refused, and accepted ones wait.",
  ].filter((warning) => warning !== false);
}

/** @param {Caller[]} callers */
function callers(callers) {
  const total = callers.reduce((sum, caller) => sum + caller.per_second, 0);
  const rows = callers.map(({ name, per_second, requests, limited, failed }) => [
    [name ?? el("span.quiet", ["no caller"], { title: "Token requests, ticket URLs and calls without a valid key" })],
    [meter(total > 0 ? per_second / total : 0, `${number(per_second)} a second`)],
    [number(requests)],
    [mishaps(limited)],
    [mishaps(failed)],
  ]);
  return list("Callers", "counts since the start", ["Caller", "Now", "Calls", "429s", "Errors"], rows, "Nobody has called yet.");
}

/** @param {Status["jobs"]} running */
function jobs({ running, jobs }) {
  const rows = jobs.map(({ id, kind, pool, caller, total, pending, failed, unknown }) => [
    [caller, el("p.quiet", [`${kind} on ${pool} · ${id.slice(0, 8)}`], { title: id })],
    [meter(total > 0 ? 1 - pending / total : 0, `${number(total - pending)} / ${number(total)}`, "bulk")],
    [mishaps(failed)],
    [mishaps(unknown)],
  ]);
  const note = `${number(running)} running${running > jobs.length ? `, ${jobs.length} shown` : ""}`;
  return list("Jobs", note, ["Job", "Items done", "Failed", "Unknown"], rows, "No ticket or split is running.");
}

/**
 * A row for each replica and pool.
 * @param {Replica[]} replicas
 * @param {boolean} current
 */
function replicas(replicas, current) {
  /** @type {(shares: Replica["shares"], pool: string, limit: "slots" | "requests" | "execution") => number} */
  const sum = (shares, pool, limit) => shares.reduce((total, share) => total + (share.pool === pool ? (share[limit] ?? 0) : 0), 0);
  const all = replicas.flatMap((replica) => replica.shares);
  const rows = replicas.flatMap(({ name, shares, this: self }) => {
    const pools = shares.length > 0 ? [...new Set(shares.map((share) => share.pool))] : [""];
    return pools.map((pool) => [
      [name, el("p.quiet", [[pool, self && "this one"].filter(Boolean).join(" · ")])],
      .../** @type {const} */ (["slots", "requests", "execution"]).map((limit) => {
        const [held, whole] = [sum(shares, pool, limit), sum(all, pool, limit)];
        const text = limit === "execution" ? `${number((100 * held) / whole)}%` : `${number(held)} of ${number(whole)}`;
        return [whole > 0 ? meter(held / whole, text) : el("span.quiet", ["not divided"])];
      }),
    ]);
  });
  const note = current ? "the part of each limit that each holds" : "as last seen";
  return list("Replicas", note, ["Replica", "Slots", "Requests", "Execution"], rows, "");
}

/**
 * @param {string} title
 * @param {string} note
 * @param {Parameters<typeof table>[0]} headings
 * @param {Parameters<typeof table>[1]} rows
 * @param {string} ifEmpty
 */
function list(title, note, headings, rows, ifEmpty) {
  return el(`section.${title.toLowerCase()}`, [
    el("header", [el("h2", [title]), el("span.quiet", [note])]),
    rows.length > 0 ? el("div.list", [table(headings, rows)]) : el("p.empty.quiet", [ifEmpty]),
  ]);
}

/** @returns {Promise<Status | null>} */
async function fetchStatus() {
  try {
    const response = await fetch("status", { signal: AbortSignal.timeout(PATIENCE_MS) });
    return response.ok ? await response.json() : null;
  } catch {
    return null;
  }
}

/** @param {Status | null} last */
async function follow(last) {
  if (!document.hidden || !last) {
    const fresh = await fetchStatus();
    last = fresh ?? last;
    patch(document.body, page(last, fresh !== null));
  }
  setTimeout(follow, PAUSE_MS, last);
}

follow(null);
