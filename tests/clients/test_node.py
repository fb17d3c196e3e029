"""Runs the tests of dynamics-web-api, and checks what they left in the simulator."""

import os
import subprocess
from pathlib import Path


def test_dynamics_web_api(gateway):
    environment = os.environ | {
        "GATEWAY_URL": gateway.url,
        "GATEWAY_CALLER": gateway.caller,
        "GATEWAY_KEY": gateway.key,
        "NODE_EXTRA_CA_CERTS": str(gateway.certificate),
    }
    tests = Path(__file__).with_name("dynamics-web-api.test.js")
    subprocess.run(["node", "--test", tests], env=environment, check=True, timeout=300)

    assert [row["description"] for row in gateway.rows("leads")] == [f"{gateway.url}/api/data/v9.2"]
    assert [row["n"] for row in gateway.rows("invoices")] == list(range(25))
