// A real Prometheus scrapes a real gateway, and answers every query of the dashboard.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";

import { launch, startGateway, until } from "../page/gateway.js";

test("metrics", async (t) => {
  const gateway = await startGateway(t, { pool: 'execution = "20m"' });
  await gateway.call("WhoAmI");
  await gateway.call("accounts", { method: "POST", headers: { "Dvgate-Split-On": "*" }, body: '[{"name":"a"}]' });
  const scrape = () => execFileSync("curl", ["--silent", "--fail", "--noproxy", "*", `${gateway.admin}/metrics`]);
  await until("the job to end", () => scrape().includes("dvgate_jobs_finished_total{"));

  await t.test("pass promtool as curl fetches them", () => {
    execFileSync("promtool", ["check", "metrics"], { input: scrape() });
  });

  const config = join(gateway.folder, "prometheus.yml");
  const job = { job_name: "dvgate", scrape_interval: "1s", static_configs: [{ targets: [new URL(gateway.admin).host] }] };
  writeFileSync(config, JSON.stringify({ scrape_configs: [job] }));
  const flags = [`--config.file=${config}`, `--storage.tsdb.path=${gateway.folder}/tsdb`, "--web.listen-address=127.0.0.1:0"];
  const [, address] = await launch(t, "prometheus", flags, /"Listening on" address=(\S+)[^]*Server is ready/);
  const api = async (path) => {
    const answer = await (await fetch(`http://${address}/api/v1/${path}`)).json();
    assert.equal(answer.status, "success", `${path}: ${answer.error}`);
    return answer.data;
  };
  const query = async (expression) => (await api(`query?query=${encodeURIComponent(expression)}`)).result;
  await until("three scrapes", async () => (await query("sum_over_time(up[1m]) >= 3")).length > 0);

  await t.test("reach Prometheus with their types and values", async () => {
    const metadata = await api("metadata");
    assert.equal(metadata.dvgate_requests_total[0].type, "counter");
    assert.equal(metadata.dvgate_queue_wait_seconds[0].type, "histogram");
    const [slots] = await query('dvgate_pool_slots{pool="crm"}');
    assert.equal(slots.value[1], "104");
  });

  await t.test("fill every panel of the dashboard", async () => {
    const { panels } = JSON.parse(readFileSync(new URL("../../deploy/grafana/dashboard.json", import.meta.url)));
    const targets = panels.flatMap((panel) => panel.targets ?? []);
    assert.ok(targets.length > 20);
    for (const { expr, legendFormat } of targets) {
      const [series] = await query(expr.replaceAll("$pool", "crm").replaceAll("$__rate_interval", "1m"));
      assert.ok(series, `nothing for ${expr}`);
      for (const [, label] of legendFormat.matchAll(/{{(\w+)}}/g)) assert.ok(series.metric[label], `no ${label} in ${expr}`);
    }
  });
});
