// Asks for /status once a second and shows it.

import { duration, el, meter, mishaps, number, patch, table } from "./elements.js";
import { poolCard } from "./pool.js";

/** @import { Caller, Pool, Replica, Status } from "./status.js" */

const PAUSE_MS = 1000;
const PATIENCE_MS = 5000;

const LEVELS = { clear: "All clear", busy: "Needs a look", trouble: "Trouble" };

/**
 * The worst state of all, for the header and the tab.
 * @param {Status | null} status if it arrived just now
 */
function overall(status) {
  if (!status) return { tone: "trouble", text: "Unreachable" };
  if (status.state === "ready" || status.level === "trouble") return { tone: status.level, text: LEVELS[status.level] };
  return { tone: "busy", text: status.state === "draining" ? "Draining" : "Starting" };
}

/**
 * @param {Status | null} status the last that arrived
 * @param {boolean} live whether it arrived just now
 */
function page(status, live) {
  const { tone, text } = overall(live ? status : null);
  const warnings = live && status ? status.warnings : [{ level: "trouble", text: "The gateway does not answer. Any figures below are old." }];
  return el("body", [
    el("header", [
      el("img", [], { src: "page/icon.svg", alt: "" }),
      el("h1", ["dvgate"]),
      el(`span.pill.${tone}`, [text]),
      el("span.quiet", [status && `${status.version} · up ${duration(Math.max(1, status.uptime_seconds))}`]),
      el("nav", [el("a", ["JSON"], { href: "status" }), el("a", ["Metrics"], { href: "metrics" })]),
    ]),
    el("div", warnings.map((warning) => el(`p.notice.${warning.level}`, [warning.text])), { role: "alert" }),
    status &&
      el(live ? "main" : "main.stale", [
        status.pools.length > 1 && el("ul.pools", status.pools.map(poolLink)),
        status.replicas.length > 1 &&
          el("p.quiet", ["Verdicts, charts and calls are this replica's. Jobs and today's operations are those of all replicas."]),
        ...status.pools.map(poolCard),
        el("div.pair", [callers(status.callers), jobs(status.jobs)]),
        status.replicas.length > 0 && replicas(status.replicas, status.store_reachable),
      ]),
  ]);
}

/** @param {Pool} pool @param {number} index */
function poolLink({ name, verdict }, index) {
  return el("li", [el(`a.pill.${verdict.level}`, [`${name}: ${verdict.headline}`], { href: `#pool-${index}` })]);
}

/** @param {Caller[]} callers */
function callers(callers) {
  const total = callers.reduce((sum, caller) => sum + caller.per_second, 0);
  const rows = callers.map(({ name, per_second, requests, operations_today, limited, failed }) => [
    [name ?? el("span.quiet", ["no caller"], { title: "Token requests, ticket URLs and calls without a valid key" })],
    [meter(total > 0 ? per_second / total : 0, `${number(per_second)} a second`)],
    [number(operations_today)],
    [number(requests)],
    [mishaps(limited)],
    [mishaps(failed)],
  ]);
  const note = "operations since midnight UTC; the rest since the start";
  return list("Callers", note, ["Caller", "Now", "Operations", "Calls", "429s", "Errors"], rows, "Nobody has called yet.");
}

/** @param {Status["jobs"]} all */
function jobs({ running, waiting, jobs, recent }) {
  const rows = [...jobs, ...recent].map(({ id, kind, state, label, held, pool, caller, total, pending, failed, unknown }) => [
    [
      label ? `${caller}: ${label}` : caller,
      el("p.quiet", [`${kind} on ${pool} · ${id.slice(0, 8)} · ${state}`], { title: id }),
      held !== undefined && el("p.held", [`Waits: ${held}`]),
    ],
    [meter(total > 0 ? 1 - pending / total : 0, `${number(total - pending)} / ${number(total)}`, state === "failed" ? "trouble" : "bulk")],
    [mishaps(failed)],
    [mishaps(unknown)],
  ]);
  const note = `${number(running)} running, ${number(waiting)} waiting, and the last to end`;
  return list("Jobs", note, ["Job", "Items done", "Failed", "Unknown"], rows, "There is no ticket or split.");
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
  const fresh = await fetchStatus();
  last = fresh ?? last;
  document.title = `dvgate: ${overall(fresh).text}`;
  patch(document.body, page(last, fresh !== null));
  // A tab in the background still has its title to keep true.
  setTimeout(follow, document.hidden ? 5 * PAUSE_MS : PAUSE_MS, last);
}

follow(null);
