// The document at /status, as ../status.rs writes it.

export type Level = "clear" | "busy" | "trouble";

export interface Status {
  version: string;
  state: "starting" | "ready" | "draining";
  level: Level;
  warnings: { level: Level; text: string }[];
  uptime_seconds: number;
  last_reload_successful: boolean;
  store_reachable: boolean;
  jobs: { running: number; waiting: number; jobs: Job[]; recent: Job[] };
  callers: Caller[];
  pools: Pool[];
  replicas: Replica[];
}

export interface Replica {
  name: string;
  this: boolean;
  shares: { pool: string; credential: string; slots: number | null; requests: number | null; execution: number }[];
}

export interface Job {
  id: string;
  kind: string;
  state: string;
  label: string | null;
  held?: string;
  pool: string;
  caller: string;
  total: number;
  failed: number;
  unknown: number;
  pending: number;
}

export interface Caller {
  name: string | null;
  per_second: number;
  requests: number;
  limited: number;
  failed: number;
  operations_today: number;
}

export interface Pool {
  name: string;
  kind: "dataverse" | "http";
  origin: string;
  verdict: { level: Level; limit: string | null; headline: string; advice: string };
  in_flight: number;
  slots: number;
  bulk_window: number | null;
  waiting: { interactive: number; bulk: number; jobs: number };
  credentials: Credential[];
  history: Point[];
}

export interface Credential {
  name: string;
  state: "ready" | "benched" | "awaiting_token" | "out";
  trouble: string | null;
  bench_seconds: number | null;
  token_seconds: number | null;
  window_seconds: number;
  slots: Budget;
  requests: Budget;
  execution_seconds: Budget;
  throttles: number;
}

export interface Budget {
  used: number;
  limit: number | null;
}

/** One second. Pairs are interactive, then bulk. */
export interface Point {
  answers_per_second: number;
  calls_per_request: number | null;
  upstream_ms: number | null;
  wait_ms: [number | null, number | null];
  waiting: [number, number];
  in_flight: number;
  throttles: number;
  refusals: number;
}
