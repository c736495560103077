import subprocess
from pathlib import Path

import pytest

import tenfour
from tests.rig.needs import need_program
from tests.rig.web import Answer

from .helpers import echo, shell, step

pytestmark = pytest.mark.slow

SECRET = 'hunter2 "/&\\ swordfish'


def test_no_secret_reaches_a_record_an_export_a_trace_or_an_error(run, flow, web, home):
    web.on("/x", Answer({"echo": SECRET}, 500))
    web.on("/v1/traces", Answer())
    file = flow(
        shell(
            "a",
            'printf "%s" "$P" | tee got; printf "%s" "$P" | base64; echo "$OTHER_TOKEN"',
            {"P": "{{ secrets.PASS }}"},
        ),
        shell("b", 'printf "%s" "$PASS" >&2; exit 1'),
        step("c", "http.request", {"url": f"{web.url}/x", "query": {"key": "{{ secrets.PASS }}"}}),
        step("d", "http.request", {"url": f"{web.url}/x", "headers": {"X": "a\n{{ secrets.PASS }}"}}),
    )
    env = {
        "PASS": SECRET,
        "OTHER_TOKEN": "inherited-swordfish",
        "TENFOUR_TRACE_ENDPOINT": f"{web.url}/v1/traces",
    }
    done = run(
        "run",
        file,
        "--replay-dir",
        "kept",
        "--json",
        "--input",
        '{"x": "inherited-swordfish"}',
        status=1,
        **env,
    )
    assert Path("got").read_text() == web.asked[0].query["key"] == SECRET
    [exported] = Path("kept").iterdir()
    assert r"[secret PASS][secret PASS]\n[secret OTHER_TOKEN]" in exported.read_text()
    kept = [exported.read_bytes(), (done.stdout + done.stderr).encode(), web.asked[-1].content]
    for content in [*kept, *(each.read_bytes() for each in home.glob("tenfour.db*"))]:
        assert b"swordfish" not in content


@pytest.mark.parametrize(
    ("name", "value", "is_masked"),
    [
        ("DJANGO_SECRET_KEY", "swordfish", True),
        ("SSH_PRIVATE_KEY", "-----BEGIN KEY-----\nswordfish\n-----END KEY-----", True),
        ("STRIPE_KEY", "swordfish", True),
        ("SECRET_KEY_BASE", "swordfish", True),
        ("MYSQL_PWD", "swordfish", True),
        ("GPG_PASSPHRASE", "swordfish", True),
        ("db_pass", "swordfish", True),
        ("DATABASE_URL", "postgres://app:swordfish@db/app", True),
        ("DATABASE_URL", "postgres://app@db:5432/swordfish", False),
        ("SSH_PUBLIC_KEY", "swordfish", False),
        ("SSH_ASKPASS", "swordfish", False),
    ],
)
def test_a_variable_that_looks_secret_is_masked(connect, flow, monkeypatch, name, value, is_masked):
    monkeypatch.setenv(name, value)
    shown = f"[secret {name}]" if is_masked else value
    assert connect().run(flow(shell("a", ["printenv", name]))).output["stdout"] == f"{shown}\n"


def test_a_missing_secret_stops_the_run_before_it_starts(run, flow):
    file = flow(shell("a", "touch ran"), shell("b", ["echo", "{{ secrets.PASS }}"]))
    assert "tenfour secrets set PASS" in run("run", file, status=2).stderr
    assert not Path("ran").exists()


def test_without_a_keyring_the_remedy_is_named(run):
    assert "environment variable" in run("secrets", "set", "PASS", input=b"swordfish", status=1).stderr


def test_the_real_keyring(flow, user):
    script = f"""
        printf login | {need_program("gnome-keyring-daemon")} --unlock --components=secrets >/dev/null
        echo swordfish | tenfour secrets set PASS
        tenfour secrets list --json
        tenfour run {flow(shell("a", ["tee", "{{ secrets.PASS }}"]))} >/dev/null
        tenfour secrets delete PASS
        tenfour secrets list
    """
    said = subprocess.check_output([need_program("dbus-run-session"), "--", "sh", "-ec", script], text=True)
    assert said == 'Stored PASS.\n[{"name": "PASS"}]\nDeleted PASS.\nNo secrets are stored.\n'
    assert (user / "swordfish").exists()


def test_settings_take_variables_and_a_project_sets_no_endpoint(run, settings, shop):
    settings('wake.limit = "${LIMIT}"')
    assert {each["key"]: each["value"] for each in run.json("config", LIMIT="7")}["wake.limit"] == 7
    assert "'LIMIT', which is not set" in run("config", status=2).stderr
    (shop / ".tenfour").mkdir()
    for line in (
        'llm.providers.x.base_url = "u"',
        'github.url = "u"',
        'search.url = "u"',
        'trace.endpoint = "u"',
    ):
        (shop / ".tenfour/config.toml").write_text(line)
        assert "may not set" in run("config", status=2, LIMIT="7").stderr


def test_a_trace_has_the_shape_of_the_run_and_none_of_its_content(flow, web, monkeypatch):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    monkeypatch.setenv("TENFOUR_TRACE_ENDPOINT", f"{web.url}/v1/traces")
    web.on("/v1/traces", Answer())
    with tenfour.connect() as me, pytest.raises(tenfour.TenfourError):
        me.run(flow(echo("a", "private", for_each=[1]), echo("b", "private!", fails=1)))
    [asked] = web.asked
    spans = ExportTraceServiceRequest.FromString(asked.content).resource_spans[0].scope_spans[0].spans
    names = {span.span_id: span.name for span in spans}
    parents = {span.name: names.get(span.parent_span_id) for span in spans}
    assert parents == {"test@1.0.0": None, "a": "test@1.0.0", "a[0]": "a", "b": "test@1.0.0"}
    assert b"private" not in asked.content
    assert b"not yet" not in asked.content


def test_a_secret_that_is_cut_short_or_wrapped_is_hidden_too(run, flow):
    long = "sk-" + "".join(f"{number:x}" for number in range(200))
    file = flow(
        step("a", "schema.validate", {"value": {"key": "{{ secrets.LONG }}"}, "schema": {"type": "array"}}),
        shell("b", 'echo "$L" | base64', {"L": "{{ secrets.LONG }}"}),
    )
    said = run("run", file, "--json", status=1, LONG=long).stdout
    assert (long[:20] in said, long[-20:] in said, "[secret LONG]" in said) == (False, False, True)
    assert "is not of type" in said


def test_a_flow_that_holds_a_secrets_value_is_refused_rather_than_changed(run, flow):
    file = flow(shell("a", "echo postgres"))
    assert "POSTGRES_PASSWORD" in run("run", file, status=2, POSTGRES_PASSWORD="postgres").stderr
