// dynamics-web-api, signing in with msal-node. test_node.py starts the gateway and runs this.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import { ConfidentialClientApplication } from "@azure/msal-node";
import { DynamicsWebApi } from "dynamics-web-api";

const { GATEWAY_URL: url, GATEWAY_CALLER: clientId, GATEWAY_KEY: clientSecret } = process.env;
const root = `${url}/api/data/v9.2`;

const msal = new ConfidentialClientApplication({
  auth: { clientId, clientSecret, authority: `${url}/contoso`, knownAuthorities: [new URL(url).host] },
});
const api = new DynamicsWebApi({
  serverUrl: url,
  dataApi: { version: "9.2" },
  onTokenRefresh: () => msal.acquireTokenByClientCredential({ scopes: [`${url}/.default`] }),
});

const create = (collection, data) => api.create({ collection, data });
const names = (rows) => rows.map((row) => row.name);

test("create and retrieve", async () => {
  const key = await create("leads", { description: root });
  const lead = await api.retrieve({ collection: "leads", key });

  assert.equal(lead.leadid, key);
  assert.equal(lead.description, root);
  assert.ok(lead.oDataContext.startsWith(root));
});

test("upsert by alternate key", async () => {
  for (const name of ["old", "new"]) {
    await api.upsert({ collection: "products", key: "productnumber='P 1'", data: { name } });
  }
  const { value } = await api.retrieveMultiple({ collection: "products" });

  assert.deepEqual(value.map((row) => [row.productnumber, row.name]), [["P 1", "new"]]);
});

test("paging, also with a query so long that it travels in a batch", async () => {
  const numbers = [...Array(25).keys()];
  for (const n of numbers) await create("invoices", { n });

  for (const filter of ["n ge 0", `n ge 0 or name eq '${"x".repeat(3000)}'`]) {
    const { value } = await api.retrieveAll({ collection: "invoices", filter, maxPageSize: 10 });
    assert.deepEqual(value.map((row) => row.n), numbers);
  }
});

test("associate and disassociate", async () => {
  const account = await create("accounts", { name: "Parent" });
  const stays = await create("contacts", { name: "stays" });
  const leaves = await create("contacts", { name: "leaves" });
  const from = { collection: "accounts", primaryKey: account };
  const relationship = { ...from, relationshipName: "account_contacts", relatedCollection: "contacts" };

  await api.associate({ ...relationship, relatedKey: stays });
  await api.associate({ ...relationship, relatedKey: leaves });
  await api.disassociate({ ...relationship, relatedKey: leaves });
  await api.associateSingleValued({
    ...from,
    navigationProperty: "primarycontactid",
    relatedCollection: "contacts",
    relatedKey: stays,
  });

  const expand = [{ property: "account_contacts" }, { property: "primarycontactid" }];
  const row = await api.retrieve({ collection: "accounts", key: account, expand });
  assert.deepEqual(names(row.account_contacts), ["stays"]);
  assert.equal(row.primarycontactid.name, "stays");
  assert.ok(row["account_contacts@odata.nextLink"].startsWith(root));
});

test("a batch with a change set and a reference", async () => {
  api.startBatch();
  api.create({ collection: "orders", data: { name: "Order" }, contentId: "1" });
  api.create({ collection: "lines", data: { name: "Line", "order@odata.bind": "$1" } });
  api.retrieveMultiple({ collection: "lines" });
  const [order, line, lines] = await api.executeBatch();

  assert.deepEqual(lines.value.map((row) => [row.lineid, row._order_value]), [[line, order]]);
  assert.ok(lines.oDataContext.startsWith(root));
});

test("a change set with a bad record writes nothing", async () => {
  api.startBatch();
  create("tasks", { name: "good" });
  create("tasks", { name: "simulator:fail" });
  await assert.rejects(api.executeBatch(), ([failure]) => failure.error.code === "0x80040265");

  assert.equal(await api.count({ collection: "tasks" }), 0);
});

test("upload and download in chunks", async () => {
  const data = Buffer.concat([Buffer.from(`{"@odata.id":"${root}/a"}`), randomBytes(5 << 20)]);
  const column = { collection: "accounts", key: await create("accounts", {}), property: "new_report" };

  await api.uploadFile({ ...column, fileName: "report.bin", data });
  const file = await api.downloadFile(column);

  assert.equal(file.fileName, "report.bin");
  assert.ok(data.equals(file.data));
});
