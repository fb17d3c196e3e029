// The real binary, serving in front of its own simulator, on loopback.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

const TARGET = process.env.CARGO_TARGET_DIR ?? fileURLToPath(new URL("../../target", import.meta.url));
const DVGATE = join(TARGET, "debug/dvgate");
const KEY = "tester-key-0123456789abcdef0123456789";
const SCRATCH = mkdtempSync(join(tmpdir(), "dvgate-"));
process.on("exit", () => rmSync(SCRATCH, { recursive: true, maxRetries: 3 }));

/** Waits for something that must happen. The limit is only there to end a failing test. */
export async function until(what, holds) {
  const deadline = Date.now() + 60_000;
  while (!(await holds())) {
    assert.ok(Date.now() < deadline, `waited in vain for ${what}`);
    await sleep(100);
  }
}

/** Starts a program for the length of a test, and returns the match of `ready` in its output. */
export async function launch(t, program, args, ready) {
  const child = spawn(program, args, { env: { ...process.env, RUST_LOG: "info" } });
  t.after(() => child.kill("SIGKILL"));
  let output = "";
  for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (output += text));
  await until(`${program} to start`, () => {
    assert.equal(child.exitCode, null, output);
    return ready.test(output);
  });
  return Object.assign(output.match(ready), { child });
}

/** A pool `crm` of the users `app1` and `app2`, and a caller `tester`. */
export async function startGateway(t, { simulator = [], pool = "", pools = ["crm"] } = {}) {
  const { 0: url, child: upstream } = await launch(t, DVGATE, ["simulate", "--listen", "127.0.0.1:0", ...simulator], /http:\/\/127\.0\.0\.1:\d+/);
  const folder = mkdtempSync(join(SCRATCH, "gateway-"));
  const config = join(folder, "dvgate.toml");
  writeFileSync(
    config,
    `listen = "127.0.0.1:0"
     admin_listen = "127.0.0.1:0"
     caller = [{ name = "tester", key = "${KEY}", pools = ${JSON.stringify(pools)} }]
     [[pool]]
     name = "crm"
     url = "${url}"
     tenant_id = "contoso.example"
     credential = [{ client_id = "app1", client_secret = "secret" }, { client_id = "app2", client_secret = "secret" }]
     ${pool.replaceAll("{simulator}", url)}`,
  );
  const started = await launch(t, DVGATE, ["serve", "--config", config], /.*"listening".*\n/);
  const { address, admin_address } = JSON.parse(started[0]);
  const call = async (path, { headers, ...options } = {}) => {
    const all = { Authorization: `Bearer ${KEY}`, "Content-Type": "application/json", ...headers };
    const response = await fetch(new URL(path, `http://${address}/api/data/v9.2/`), { ...options, headers: all });
    await response.arrayBuffer();
    return response.status;
  };
  return { admin: `http://${admin_address}`, call, config, folder, child: started.child, upstream };
}
