"""Runs each test module twice through a gateway on TLS: before a simulator that throttles now and
then, and on a budget so small that the clients' calls are merged."""

import os
import secrets
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests

CONFIG = """
listen = "127.0.0.1:{port}"
admin_listen = "127.0.0.1:{admin_port}"

[tls]
certificate = "cert.pem"
key = "key.pem"

[[pool]]
name = "crm"
url = "{simulator}"
token_url = "{simulator}/contoso/oauth2/v2.0/token"
{budget}
credential = [
    {{ client_id = "app1", client_secret = "any" }},
    {{ client_id = "app2", client_secret = "any" }},
    {{ client_id = "app3", client_secret = "any" }},
    {{ client_id = "app4", client_secret = "any" }},
]

[[caller]]
name = "{caller}"
key = "{key}"
{grants}
"""
SMALL_BUDGET = 'requests = 10\nwindow = "1s"'
CROWD = 24


@dataclass
class Gateway:
    url: str
    caller: str
    key: str
    certificate: Path
    simulator: str
    admin: str

    def stored(self, path):
        """Reads from the simulator itself, so that two faults of the gateway cannot cancel out."""
        for _ in range(20):
            form = {
                "grant_type": "client_credentials",
                # A new user each time is never locked out.
                "client_id": f"observer-{secrets.token_hex(4)}",
                "client_secret": "any",
                "scope": f"{self.simulator}/.default",
            }
            grant = requests.post(f"{self.simulator}/contoso/oauth2/v2.0/token", form, timeout=30)
            headers = {"Authorization": f"Bearer {grant.json()['access_token']}"}
            url = f"{self.simulator}/api/data/v9.2/{path}"
            response = requests.get(url, headers=headers, timeout=30)
            if response.status_code != 429:
                break
        response.raise_for_status()
        return response

    def rows(self, path):
        return self.stored(path).json()["value"]

    def stats(self):
        return requests.get(f"{self.simulator}/_simulator/stats", timeout=30).json()

    def throttles(self):
        """The 429s that the gateway's users drew."""
        users = self.stats()["users"]
        pooled = (counts for name, counts in users.items() if name.startswith("app"))
        return sum(sum(counts["throttled"].values()) for counts in pooled)


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


@contextmanager
def dvgate(*arguments, ready_at):
    with subprocess.Popen([os.environ["DVGATE"], *arguments]) as process:
        try:
            deadline = time.monotonic() + 60
            while not answers(ready_at):
                assert process.poll() is None, f"dvgate {arguments[0]} ended"
                assert time.monotonic() < deadline, f"{ready_at} did not become ready"
                time.sleep(0.05)
            yield
        finally:
            process.kill()


def answers(url):
    try:
        return requests.get(url, timeout=30).ok
    except requests.ConnectionError:
        return False


def make_certificate(directory):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 "
        "-subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return directory / "cert.pem"


def merged_calls(admin):
    lines = requests.get(f"{admin}/metrics", timeout=30).text.splitlines()
    return sum(float(it.split()[-1]) for it in lines if it.startswith("dvgate_merged_calls_total"))


@contextmanager
def crowd(gateway):
    """Keeps the caller above its budget, with reads and writes that a client's calls can join."""
    stop = threading.Event()

    def work(n):
        method, row = ("POST", {}) if n % 2 else ("GET", None)
        url = f"{gateway.url}/api/data/v9.2/{'new_writes' if row == {} else 'new_reads'}"
        options = {"json": row, "verify": str(gateway.certificate), "timeout": 60}
        with requests.Session() as session:
            session.auth = gateway.caller, gateway.key
            merged = 0
            while not stop.is_set():
                response = session.request(method, url, **options)
                response.raise_for_status()
                merged += "dvgate-merged" in response.headers
            return merged

    with ThreadPoolExecutor(CROWD) as threads:
        counts = threads.map(work, range(CROWD))
        try:
            deadline = time.monotonic() + 60
            while merged_calls(gateway.admin) == 0:
                assert time.monotonic() < deadline, "the crowd was never merged"
                time.sleep(0.05)
            yield
        finally:
            stop.set()
    assert merged_calls(gateway.admin) > sum(counts), "none of the client's calls was merged"


@contextmanager
def running(directory, faults=(), grants="", budget=""):
    address = f"127.0.0.1:{free_ports()[0]}"
    simulator = f"http://{address}"
    simulate = ["simulate", "--listen", address, "--accounts", "0", *faults]
    with dvgate(*simulate, ready_at=f"{simulator}/_simulator/stats"):
        port, admin_port = free_ports()
        gateway = Gateway(
            url=f"https://localhost:{port}",
            caller="integration",
            key=secrets.token_urlsafe(32),
            certificate=make_certificate(directory),
            simulator=simulator,
            admin=f"http://127.0.0.1:{admin_port}",
        )
        config = directory / "dvgate.toml"
        settings = {"port": port, "grants": grants, "budget": budget}
        config.write_text(CONFIG.format(admin_port=admin_port, **settings, **vars(gateway)))
        with dvgate("serve", "--config", config, ready_at=f"{gateway.admin}/readyz"):
            yield gateway


@pytest.fixture(scope="module", params=["throttled", "merged"])
def gateway(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("gateway")
    if request.param == "merged":
        with running(directory, budget=SMALL_BUDGET) as gateway, crowd(gateway):
            yield gateway
    else:
        with running(directory, faults=["--throttle-chance", "0.25"]) as gateway:
            yield gateway
            assert gateway.throttles() > 0, "the simulator never throttled"
