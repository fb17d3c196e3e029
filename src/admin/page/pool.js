// One pool: the verdict, the last minutes and each credential.

import { chart } from "./chart.js";
import { duration, el, meter, mishaps, number, table } from "./elements.js";

/** @import { Budget, Credential, Pool } from "./status.js" */

/** How many seconds a present value is the mean of. */
const RECENT = 5;

/** @param {Pool} pool @param {number} index */
export function poolCard(pool, index) {
  const { level, headline, advice } = pool.verdict;
  return el("section.pool", [
    el("header", [el("h2", [pool.name]), el("span.quiet", [pool.origin])]),
    el(`div.verdict.${level}`, [el("h3", [headline]), el("p", [advice])]),
    el("ul.causes", pool.credentials.map(({ name, trouble }) => trouble !== null && el("li", [el("b", [name]), `: ${trouble}`]))),
    el("div.charts", charts(pool)),
    credentials(pool),
  ], { id: `pool-${index}` });
}

/** @param {Pool} pool */
function charts({ history, waiting, in_flight, slots, bulk_window, verdict }) {
  /** @param {number | null} milliseconds */
  const time = (milliseconds) => (milliseconds === null ? "–" : duration(milliseconds / 1000));
  const answers = history.map((point) => point.answers_per_second);
  const refusals = history.map((point) => point.refusals);
  const interactive = history.map((point) => point.wait_ms[0]);
  const bulk = history.map((point) => point.wait_ms[1]);
  const latency = lately(history.map((point) => point.upstream_ms));
  const carried = lately(history.map((point) => point.calls_per_request)) ?? 1;
  const onlyBulk = lately(interactive) === null && lately(bulk) !== null;
  return [
    chart({
      title: "Throughput",
      figure: number(lately(answers) ?? 0),
      unit: carried < 1.05 ? "calls a second" : `calls a second, ${carried.toFixed(1)} to a request`,
      lines: [
        { tone: "plain", values: answers, legend: latency === null ? "answers" : `${time(latency)} each` },
        { tone: "busy", values: refusals, legend: `refused ${number(lately(refusals) ?? 0)}` },
      ],
      marks: history.map((point) => point.throttles > 0),
    }),
    chart({
      title: "In flight",
      figure: number(in_flight),
      unit:
        verdict.limit === "database" && bulk_window !== null
          ? `with room for ${number(bulk_window)} bulk`
          : `of ${number(slots)} usable`,
      lines: [{ tone: "plain", values: history.map((point) => point.in_flight), legend: "slots in use" }],
    }),
    chart({
      title: "Queue",
      figure: number(waiting.interactive + waiting.bulk),
      unit: waiting.jobs > 0 ? `waiting; jobs not in flight: ${number(waiting.jobs)}` : "waiting",
      lines: [
        { tone: "plain", values: history.map((point) => point.waiting[0]), legend: `interactive ${number(waiting.interactive)}` },
        { tone: "bulk", values: history.map((point) => point.waiting[1]), legend: `bulk ${number(waiting.bulk)}` },
      ],
    }),
    chart({
      title: "Mean wait",
      figure: time(lately(onlyBulk ? bulk : interactive)),
      unit: onlyBulk ? "bulk" : "interactive",
      lines: [
        { tone: "plain", values: interactive, legend: "interactive" },
        { tone: "bulk", values: bulk, legend: lately(bulk) === null ? "bulk" : `bulk ${time(lately(bulk))}` },
      ],
      scale: time,
    }),
  ];
}

/** @param {(number | null)[]} values */
function lately(values) {
  const known = values.slice(-RECENT).filter((value) => value !== null);
  return known.length > 0 ? known.reduce((sum, value) => sum + value) / known.length : null;
}

/** @param {Pool} pool */
function credentials({ kind, credentials, verdict }) {
  const per = `in ${duration(credentials[0]?.window_seconds ?? 0)}`;
  /** @type {(limit: string, budget: Budget, unit?: string) => Element} */
  const gauge = (name, { used, limit }, unit = "") =>
    limit === null
      ? meter(0, `${number(used)}${unit}, no limit${kind === "dataverse" ? " seen" : ""}`)
      : meter(limit > 0 ? used / limit : 1, `${number(used)} / ${number(limit)}${unit}`, name === verdict.limit ? "busy" : "plain");
  const rows = credentials.map((credential) => [
    [credential.name],
    [state(credential)],
    [gauge("concurrency", credential.slots)],
    [gauge("requests", credential.requests)],
    [gauge("execution", credential.execution_seconds, " s")],
    [credential.token_seconds === null ? el("span.quiet", ["none"]) : `${duration(credential.token_seconds)} left`],
    [mishaps(credential.throttles)],
  ]);
  const headings = [kind === "dataverse" ? "User" : "Credential", "State", "Slots", `Requests ${per}`, `Execution ${per}`, "Token", "429s"];
  return el("div.credentials", [table(headings, rows)]);
}

/** @param {Credential} credential */
function state({ state, bench_seconds }) {
  const left = bench_seconds ?? 0;
  const countdown = `${Math.floor(left / 60)}:${String(left % 60).padStart(2, "0")}`;
  const { tone, text } = {
    ready: { tone: "clear", text: "Ready" },
    benched: { tone: "busy", text: `Benched ${countdown}` },
    awaiting_token: { tone: "busy", text: "Signing in" },
    out: { tone: "trouble", text: "Out" },
  }[state];
  return el(`span.pill.${tone}`, [text]);
}
