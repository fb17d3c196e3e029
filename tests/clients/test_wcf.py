"""Microsoft's WCF and MSAL for .NET, as PowerShell ships them, on the SOAP endpoint."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from conftest import running

THROTTLED = -2147015902
OTHER = -2147220970
USER = "22222222-2222-2222-2222-222222222222"

LIBRARIES = """
$ErrorActionPreference = 'Stop'
$msal = (Get-ChildItem $PSHOME -Recurse -Filter Microsoft.Identity.Client.dll)[0].FullName
Add-Type -Path $msal
"""
COMPILE = """
$wcf = 'Primitives', 'Http' | ForEach-Object { "$PSHOME/System.ServiceModel.$_.dll" }
$references = (Get-ChildItem $PSHOME/ref/*.dll).FullName + $wcf + $msal
# These warnings say that a library was built for an earlier .NET.
$options = @{ ReferencedAssemblies = $references; CompilerOptions = '-nowarn:1701,1702' }
Add-Type -Path *.cs -OutputAssembly $env:SCENARIOS @options
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    """SOAP calls are never merged, so they are run only before a simulator that throttles."""
    with running(tmp_path_factory.mktemp("gateway"), ["--throttle-chance", "0.25"]) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    library = tmp_path_factory.mktemp("wcf") / "scenarios.dll"

    def powershell(script, **variables):
        quiet = {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
        return subprocess.run(
            ["pwsh", "-NoProfile", "-Command", LIBRARIES + script],
            cwd=Path(__file__).parent,
            env=os.environ | quiet | variables | {"SCENARIOS": str(library)},
            stdout=subprocess.PIPE,
            check=True,
            timeout=300,
        ).stdout

    def run(name, gateway):
        output = powershell(
            f"Add-Type -Path $env:SCENARIOS; ConvertTo-Json ([Scenarios]::{name}())",
            GATEWAY_URL=gateway.url,
            GATEWAY_CALLER=gateway.caller,
            GATEWAY_KEY=gateway.key,
            SSL_CERT_FILE=str(gateway.certificate),
        )
        return json.loads(output)

    powershell(COMPILE)
    return run


def test_create_retrieve_query_and_execute_multiple(gateway, scenario):
    paths = "/", "/XRMServices/2011/Organization.svc", "/api/data/v9.2/"
    assert scenario("Records", gateway) == {
        "name": "Zoë <&> 😀",
        "answered": 1000,
        "failed": [7],
        "found": 10,
        "endpoints": [gateway.url + path for path in paths],
        "hint": str(4 * 52),
    }
    assert len(gateway.rows("leads")) == 1000


def test_throttle_faults_are_absorbed(gateway, scenario):
    before = gateway.throttles()
    created = [outcome["id"] for outcome in scenario("TwentyCreates", gateway)]

    assert [row["invoiceid"] for row in gateway.rows("invoices")] == created
    assert gateway.throttles() > before


def test_a_repeat_under_a_key_gets_the_first_answer(gateway, scenario):
    first, second = scenario("KeyedCreateTwice", gateway)

    assert first == second
    assert [row["quoteid"] for row in gateway.rows("quotes")] == [first["id"]]


def test_msal_signs_in_without_asking_microsoft(gateway, scenario):
    created = scenario("SignIn", gateway)

    assert [row["letterid"] for row in gateway.rows("letters")] == [created["id"]]


def test_impersonation_passes_with_its_grant_and_a_bypass_does_not_without(tmp_path, scenario):
    with running(tmp_path, grants='allow = ["impersonation"]') as gateway:
        _, refused = scenario("Impersonation", gateway)

        assert [row["_createdby_value"] for row in gateway.rows("tasks")] == [USER]
        assert (refused["code"], refused["wait"]) == (OTHER, None)
        assert refused["message"].startswith("dvgate forbidden: the request asks for bypass")


def test_the_gateways_own_throttle_has_a_wait(tmp_path, scenario):
    with running(tmp_path, grants='rate = { requests = 19, per = "19h" }') as gateway:
        refused = scenario("TwentyCreates", gateway)[-1]

        assert refused["code"] == THROTTLED
        assert 3000 < refused["wait"] <= 3600
        assert len(gateway.rows("invoices")) == 19


def test_a_lost_answer_is_a_fault_that_the_client_does_not_retry(tmp_path, scenario):
    with running(tmp_path, faults=["--drop-chance", "1"]) as gateway:
        lost = scenario("OneCreate", gateway)

        assert (lost["code"], lost["wait"]) == (OTHER, None)
        assert lost["message"].startswith("dvgate outcome_unknown:")
        assert gateway.stats()["total"]["writes"] == 1
