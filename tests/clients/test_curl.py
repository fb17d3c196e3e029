"""curl, as scripts use it: links are sent back exactly as they came."""

import json
import subprocess


def curl(gateway, *arguments):
    command = ["curl", "--silent", "--fail-with-body", "--cacert", gateway.certificate, *arguments]
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=120
    ).stdout


def basic(gateway):
    return "--user", f"{gateway.caller}:{gateway.key}"


def create(gateway, table, row):
    url = f"{gateway.url}/api/data/v9.2/{table}"
    entity_id = "--write-out", "%header{odata-entityid}"
    return curl(gateway, *basic(gateway), "--json", json.dumps(row), *entity_id, url)


def test_compressed_pages_with_an_issued_token(gateway):
    for n in range(12):
        create(gateway, "invoices", {"n": n, "padding": "x" * 500})
    form = "--data", "grant_type=client_credentials", "--data", f"resource={gateway.url}"
    grant = curl(gateway, *basic(gateway), *form, f"{gateway.url}/contoso/oauth2/token")
    options = "--oauth2-bearer", json.loads(grant)["access_token"], "--compressed"

    link, pages = f"{gateway.url}/api/data/v9.2/invoices", []
    while link:
        page = json.loads(curl(gateway, *options, "--header", "Prefer: odata.maxpagesize=5", link))
        pages.append([row["n"] for row in page["value"]])
        link = page.get("@odata.nextLink")

    assert pages == [[0, 1, 2, 3, 4], [5, 6, 7, 8, 9], [10, 11]]


def test_references(gateway):
    references = create(gateway, "accounts", {}) + "/account_contacts/$ref"
    stays, leaves = (create(gateway, "contacts", {}) for _ in range(2))
    key = "--oauth2-bearer", gateway.key

    for contact in stays, leaves:
        curl(gateway, *key, "--json", json.dumps({"@odata.id": contact}), references)
    curl(gateway, *key, "--request", "DELETE", f"{references}?$id={leaves}")

    assert json.loads(curl(gateway, *key, references))["value"] == [{"@odata.id": stays}]
