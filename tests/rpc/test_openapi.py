"""schemathesis calls the real server, within its description and outside it. PYTEST_THOROUGH=1 tries more."""

import json
import os
import subprocess

import pytest

import tenfour
from tests.flows.helpers import step
from tests.rig.sealed import TENFOUR
from tests.rig.server import Server

from .helpers import TOKEN

HOOKS = """
import json, os, schemathesis

calls = []

@schemathesis.hook
def before_call(context, case, kwargs):
    # Nobody would end a wait.
    if case.path in ("/rpc/ask", "/rpc/read", "/rpc/take", "/rpc/feed", "/rpc/reserve", "/rpc/run_events"):
        if isinstance(case.body, dict) and isinstance(case.body.get("timeout"), str | int | float | None):
            case.body["timeout"] = "0"
    # Every other call names what exists, so that results are checked as well as refusals.
    calls.append(case.path)
    if isinstance(case.body, dict) and calls.count(case.path) % 2:
        real = json.loads(os.environ["REAL"])
        case.body |= {key: real[key] for key in real if isinstance(case.body.get(key), str)}
"""
# The schema cannot say which names exist, or what a duration is, so valid data may still be refused.
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "ignored_auth",
    "unsupported_method",
]


@pytest.mark.slow
def test_the_server_does_what_its_description_says(run, flow, user, alice):
    echo = flow(step("a", "schema.validate", {"value": "{{ input }}", "schema": {}}))
    server = Server(run, "--flows", echo, TENFOUR_TOKEN=TOKEN)
    alice.send("remote", "hello")
    asked = alice.ask("remote", "ready?", wait=False)
    with tenfour.Client(server.url, TOKEN) as client:
        real = {"to": "alice", "text": "hi", "channel": "ops", "id": asked.id, "flow": "test"}
        real["run"] = client.run("test").id
    alice.reserve("docs/")
    (user / "hooks.py").write_text(HOOKS)
    words = f"run {server.url}/openapi.json --seed 1 --exclude-path /events --no-color"
    phases, examples = ("coverage,fuzzing", "50") if "PYTEST_THOROUGH" in os.environ else ("fuzzing", "6")
    done = subprocess.run(
        [
            TENFOUR.with_name("schemathesis"),
            *words.split(),
            "--phases",
            phases,
            "--max-examples",
            examples,
            "--checks",
            ",".join(CHECKS),
            "--header",
            f"Authorization: Bearer {TOKEN}",
            "--suppress-health-check",
            "all",
            "--request-timeout",
            "60",
        ],
        env=os.environ | {"SCHEMATHESIS_HOOKS": "hooks", "REAL": json.dumps(real)},
        capture_output=True,
        text=True,
        timeout=280,
    )
    print(done.stdout[-12_000:], done.stderr[-2_000:])
    assert done.returncode == 0
    assert "passed" in done.stdout
