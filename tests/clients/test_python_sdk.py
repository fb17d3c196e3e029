"""Microsoft's PowerPlatform-Dataverse-Client, signing in with azure-identity."""

import random

import pytest
from azure.core.exceptions import ClientAuthenticationError
from azure.identity import ClientSecretCredential
from PowerPlatform.Dataverse.client import DataverseClient
from PowerPlatform.Dataverse.core.errors import HttpError
from PowerPlatform.Dataverse.models.upsert import UpsertItem


def credential(gateway, key):
    return ClientSecretCredential(
        "contoso", gateway.caller, key, authority=gateway.url, disable_instance_discovery=True
    )


@pytest.fixture
def client(gateway, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(gateway.certificate))
    with DataverseClient(gateway.url, credential(gateway, gateway.key)) as client:
        yield client


def names(rows):
    return [row["name"] for row in rows]


@pytest.mark.usefixtures("client")
def test_a_wrong_key_gets_no_token(gateway):
    with pytest.raises(ClientAuthenticationError, match="Authentication failed"):
        credential(gateway, "x" * 40).get_token(f"{gateway.url}/.default")


def test_text_that_holds_an_address_is_not_a_link(gateway, client):
    note = f"Zoë moved {gateway.url}/api/data/v9.2/a to {gateway.simulator}/api/data/v9.2/b"
    record = client.records.create("account", {"description": note})

    assert gateway.stored(f"accounts({record})").json()["description"] == note
    assert client.records.retrieve("account", record)["description"] == note


def test_update_and_delete(gateway, client):
    kept, deleted = (client.records.create("lead", {"name": name}) for name in "ab")
    client.records.update("lead", kept, {"name": "changed"})
    client.records.delete("lead", deleted)

    assert names(gateway.rows("leads")) == ["changed"]


def test_one_call_a_record(client):
    numbers = [str(n) for n in range(12)]
    records = [client.records.create("phonecall", {"name": number}) for number in numbers]

    assert names(client.records.retrieve("phonecall", record) for record in records) == numbers


def test_the_services_error_arrives_whole(client):
    with pytest.raises(HttpError, match="A plug-in refused") as refusal:
        client.records.create("account", {"name": "simulator:fail"})
    assert refusal.value.status_code == 400


def test_upsert_by_alternate_key(gateway, client):
    def item(number, name):
        return UpsertItem({"productnumber": number}, {"name": name})

    client.records.upsert("product", [item("O'Neil 1", "old")])
    client.records.upsert("product", [item("O'Neil 1", "new")])
    client.records.upsert("product", [item("2", "second"), item("3", "third")])

    stored = {row["productnumber"]: row["name"] for row in gateway.rows("products")}
    assert stored == {"O'Neil 1": "new", "2": "second", "3": "third"}


def test_paging(client):
    rows = [{"name": "R&D +44" if n % 2 else "other", "n": n} for n in range(50)]
    client.records.create("invoice", rows)

    pages = client.records.list_pages("invoice", filter="name eq 'R&D +44'", page_size=10)
    numbers = [[row["n"] for row in page] for page in pages]

    assert [len(page) for page in numbers] == [10, 10, 5]
    assert [n for page in numbers for n in page] == list(range(1, 50, 2))


@pytest.mark.parametrize("base", ["", "{url}/api/data/v9.2"], ids=["relative", "absolute"])
def test_associate(gateway, client, base):
    account = client.records.create("account", {"name": "Parent"})
    link = f"{base.format(url=gateway.url)}/accounts({account})"
    contact = client.records.create("contact", {"parentcustomerid@odata.bind": link})

    assert gateway.stored(f"contacts({contact})").json()["_parentcustomerid_value"] == account


def test_batch_with_a_change_set(gateway, client):
    batch = client.batch.new()
    batch.records.create("quote", {"name": "Café Zoë"})
    with batch.changeset() as changes:
        draft = changes.records.create("quote", {"name": "draft"})
        changes.records.update("quote", draft, {"name": "final"})
    batch.records.list("quote", filter="name eq 'Café Zoë'")
    result = batch.execute()

    stored = gateway.rows("quotes")
    assert names(stored) == ["Café Zoë", "final"]
    assert [response.status_code for response in result.responses] == [204, 204, 204, 200]
    assert result.entity_ids[:2] == [row["quoteid"] for row in stored]
    found = result.responses[-1].data
    assert names(found["value"]) == ["Café Zoë"]
    assert found["@odata.context"].startswith(f"{gateway.url}/api/")


def test_batch_that_continues_past_a_bad_record(gateway, client):
    batch = client.batch.new()
    for name in ["a", "simulator:fail", "c"]:
        batch.records.create("task", {"name": name})
    result = batch.execute(continue_on_error=True)

    assert [response.status_code for response in result.responses] == [204, 400, 204]
    assert names(gateway.rows("tasks")) == ["a", "c"]


@pytest.mark.parametrize(("mode", "size"), [("small", 1000), ("chunk", 9 << 20)])
def test_upload(gateway, client, tmp_path, mode, size):
    link = f'{{"@odata.id":"{gateway.url}/api/data/v9.2/accounts"}}'.encode()
    file = tmp_path / "report.json"
    file.write_bytes(link + random.Random(0).randbytes(size))
    record = client.records.create("account", {"name": "With a file"})

    client.files.upload("account", record, "new_report", str(file), mode=mode)

    assert gateway.stored(f"accounts({record})/new_report/$value").content == file.read_bytes()
