// The status page in a real browser, on a real gateway.

import assert from "node:assert/strict";
import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { after, test } from "node:test";

import { chromium } from "playwright-core";

import { startGateway, until } from "./gateway.js";

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
});
after(() => browser.close());

/** `faults` gathers script errors, breaches of the content policy, and requests to other origins. */
async function open(t, gateway, options = {}) {
  const page = await browser.newPage(options);
  t.after(() => page.close());
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => message.type() === "error" && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(gateway.admin) || faults.push(request.url()));
  await page.goto(gateway.admin);
  await page.getByRole("heading", { name: "crm" }).waitFor();
  return { page, faults };
}

/** Calls that stay in the gateway until the test ends. */
function hold(gateway, count) {
  for (let n = 0; n < count; n++) gateway.call("WhoAmI", { headers: { "Simulator-Latency": "80s" } }).catch(() => {});
}

const TICKET = { "Dvgate-Async": "true" };
const row = (page, name) => page.getByRole("row").filter({ hasText: name });
const figure = (page, title) => page.locator("figure").filter({ has: page.getByText(title, { exact: true }) });

test("it follows the load and names the limit", async (t) => {
  const gateway = await startGateway(t, { pool: "concurrency = 3" });
  const { page, faults } = await open(t, gateway);
  await page.getByText("No limit binds").waitFor();
  assert.equal(await gateway.call("WhoAmI"), 200);
  await until("the call and its operation", async () => (await row(page, "tester").getByRole("cell", { name: "1", exact: true }).count()) === 2);

  hold(gateway, 10);
  await page.getByText("Concurrency is the limit").waitFor();
  await page.getByText("Another user would help").waitFor();
  await row(page, "app1").getByText("3 / 3").waitFor();
  await figure(page, "Queue").getByText("4 waiting").waitFor();

  const body = JSON.stringify([{ name: "a" }, { name: "b" }]);
  assert.equal(await gateway.call("accounts", { method: "POST", headers: { "Dvgate-Split-On": "*" }, body }), 202);
  await row(page, "split on crm").getByText("0 / 2").waitFor();
  assert.deepEqual(faults, []);
});

test("a page that has just opened has its charts", async (t) => {
  const gateway = await startGateway(t);
  hold(gateway, 5);
  const busySeconds = async () => {
    const { pools } = await (await fetch(`${gateway.admin}/status`)).json();
    return pools[0].history.filter((point) => point.in_flight === 5).length;
  };
  await until("three seconds of history", async () => (await busySeconds()) >= 3);
  const { page } = await open(t, gateway);
  const points = await figure(page, "In flight").locator("polyline").getAttribute("points");
  assert.ok(points.split(" ").filter((point) => point.endsWith(",50.0")).length >= 3, points);
});

test("a bench counts down", async (t) => {
  const gateway = await startGateway(t, { simulator: ["--throttle-chance", "1", "--retry-after", "200s"] });
  const { page } = await open(t, gateway);
  hold(gateway, 1);
  const pill = row(page, "app1").getByText(/Benched \d:\d\d/);
  const first = await pill.textContent();
  await until("the countdown to fall", async () => (await pill.textContent()) < first);
  await page.getByText("Benched after a 429").waitFor();
});

test("text stays text", async (t) => {
  const gateway = await startGateway(t);
  const { page, faults } = await open(t, gateway);
  const markup = '<b id="made">bold</b> & more';
  const status = await (await fetch(`${gateway.admin}/status`)).json();
  status.pools[0].credentials[0].trouble = markup;
  status.callers = [{ name: markup, per_second: 0, requests: 1, operations_today: 1, limited: 0, failed: 0 }];
  await page.route("**/status", (route) => route.fulfill({ json: status }));
  await until("both texts", async () => (await page.getByText(markup).count()) === 2);
  assert.equal(await page.locator("#made").count(), 0);
  assert.deepEqual(faults, []);
});

test("it fits a phone, in light and in dark", async (t) => {
  const gateway = await startGateway(t);
  await gateway.call("WhoAmI", { headers: TICKET });
  const { page } = await open(t, gateway, { viewport: { width: 360, height: 740 } });
  await row(page, "call on crm").waitFor();
  const name = await page.locator(".callers tbody th").first().boundingBox();
  assert.ok(name.width > 250, `${name.width}`);
  const clipped = () => [...document.querySelectorAll("html, section, .list")].filter((it) => it.scrollWidth > it.clientWidth).length;
  assert.equal(await page.evaluate(clipped), 0);
  const brightness = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return page.evaluate(() => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]));
  };
  assert.ok((await brightness("light")) > 200 && (await brightness("dark")) < 50);
});

test("it warns of a failed reload, a drain and a gateway that is gone", async (t) => {
  const gateway = await startGateway(t);
  const { page } = await open(t, gateway);
  const warning = (text) => page.getByRole("alert").getByText(text).waitFor();
  appendFileSync(gateway.config, "\nconcurency = 3\n");
  await warning("The last reload failed");
  hold(gateway, 1);
  await figure(page, "In flight").getByText("1 of 104").waitFor();
  gateway.child.kill("SIGTERM");
  await warning("Draining");
  gateway.child.kill("SIGKILL");
  await warning("The gateway does not answer");
});

/** Waits for a text, and for the state that the header and the tab then show. */
async function shows(page, text, state) {
  await page.getByText(text).first().waitFor();
  await page.locator("body > header").getByText(state).waitFor();
  assert.equal(await page.title(), `dvgate: ${state}`);
}

const edit = (gateway, change) => writeFileSync(gateway.config, change(readFileSync(gateway.config, "utf8")));

test("a spent budget shows, though nothing queues", async (t) => {
  const gateway = await startGateway(t, { pool: 'requests = 2\nmax_wait = "1s"' });
  const { page } = await open(t, gateway);
  await shows(page, "No limit binds", "All clear");
  await until("a refusal", async () => (await gateway.call("WhoAmI")) === 429);
  await shows(page, "Calls refused in the last", "Trouble");
  await page.getByText("The request budget is the limit").waitFor();
  await figure(page, "Throughput").getByText(/refused (0\.|[1-9])/).waitFor();
});

test("an upstream that answers 503, and then is gone, shows", async (t) => {
  const gateway = await startGateway(t, { simulator: ["--error-chance", "1"] });
  const { page } = await open(t, gateway);
  await gateway.call("WhoAmI");
  await shows(page, "The upstream answers 503", "Trouble");
  gateway.upstream.kill("SIGKILL");
  await until("no connection", async () => (await gateway.call("WhoAmI")) && (await page.getByText("is unreachable").count()) > 0);
});

test("an upstream that hangs shows", async (t) => {
  const gateway = await startGateway(t);
  const { page } = await open(t, gateway);
  hold(gateway, 1);
  await shows(page, "The upstream does not answer", "Needs a look");
});

test("some benched users show", async (t) => {
  const gateway = await startGateway(t, { simulator: ["--requests", "1", "--no-budget-headers"] });
  const { page } = await open(t, gateway);
  await until("both tokens", async () => (await page.getByText("Ready", { exact: true }).count()) === 2);
  for (let n = 0; n < 2; n++) assert.equal(await gateway.call("WhoAmI", { headers: { "Dvgate-Key": "one" } }), 200);
  await shows(page, "1 of 2 credentials is benched", "Trouble");
});

test("tickets that wait show at the top, also in a later pool and once it has left the file", async (t) => {
  const erp = '[[pool]]\nname = "erp"\nkind = "http"\nprefix = "/erp"\nurl = "{simulator}/legacy"\n';
  const gateway = await startGateway(t, { pool: erp, pools: ["crm", "erp"] });
  const { page, faults } = await open(t, gateway);
  const headers = { ...TICKET, "Simulator-Latency": "80s" };
  for (let n = 0; n < 4; n++) assert.equal(await gateway.call("/erp/orders", { headers }), 202);
  await shows(page, "jobs not in flight: 3", "Needs a look");
  appendFileSync(gateway.config, "paused = true\n");
  await page.getByRole("link", { name: "erp: Paused" }).waitFor();
  await page.getByText("Waits: its pool is paused").first().waitFor();
  edit(gateway, (text) => text.slice(0, text.lastIndexOf("[[pool]]")).replace(',"erp"', ""));
  await shows(page, "The pool erp has left the file", "Trouble");
  assert.deepEqual(faults, []);
});

test("a split that has failed stays, with its counts", async (t) => {
  const gateway = await startGateway(t);
  const { page } = await open(t, gateway);
  const body = JSON.stringify([{ name: "a" }, { name: "simulator:fail" }]);
  await gateway.call("accounts", { method: "POST", headers: { "Dvgate-Split-On": "*", "Dvgate-Label": "march.csv" }, body });
  await row(page, /march\.csv.*failed/).getByRole("cell", { name: "1", exact: true }).waitFor();
});

test("a secret that ends soon shows", async (t) => {
  const gateway = await startGateway(t);
  const { page } = await open(t, gateway);
  const date = new Date(Date.now() + 5 * 86_400_000).toISOString().slice(0, 10);
  edit(gateway, (text) => text.replace('"app1",', `"app1", expires = ${date},`));
  await shows(page, `app1 in pool crm expires on ${date}`, "Needs a look");
});
