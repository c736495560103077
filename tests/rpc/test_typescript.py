"""The TypeScript client, compiled by the real compiler and run against the real server."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.flows.helpers import shell, step
from tests.rig.needs import need_host
from tests.rig.sealed import PATH, PROJECT, sealed_environment
from tests.rig.server import Server
from tests.rig.waiting import eventually
from tests.rig.web import Answer, openai_events

from .helpers import TOKEN, gated, log, open_gate

CLIENT = PROJECT / "clients/typescript"
PROGRAM = """
import { Client, TenfourError } from "./index.js";
declare const process: { argv: string[] };
const [url, token] = process.argv.slice(2);
const client = new Client(url, { token });
const say = (value: unknown) => console.log(JSON.stringify(value));
const codeOf = (call: Promise<unknown>) => call.then(() => "", (error: TenfourError) => error.code);

const sent = await client.call("send", { to: "alice", text: "héllo" });
say([sent.from, sent.receipts[0].state]);
say([
  await codeOf(new Client(url, { token: "wrong" }).call("me", {})),
  // @ts-expect-error: it has no text
  await codeOf(client.call("send", { to: "alice" })),
  await codeOf(client.run("failing")),
  await codeOf(client.run("unlisted")),
]);
const bytes = Uint8Array.from({ length: 1_200_000 }, (_, index) => index % 251);
const attach = [await client.upload("a.bin", new Blob([bytes])), await client.upload("empty", "")];
const withFiles = await client.call("send", { to: "alice", text: "files", attach });
const [file, empty] = await client.download(withFiles.id);
const isSame = new Uint8Array(await file.arrayBuffer()).every((byte, index) => byte === bytes[index]);
say([file.name, file.size, isSame, empty.size]);
const { id } = await client.runStart("job", { input: { name: "Ada" }, key: "key" });
for await (const event of client.runEvents(id)) say([event.type, event.step, event.text]);
say((await client.run("job", { input: { name: "Ada" }, key: "key" })).output);
"""


def test_its_types_are_current():
    generated = subprocess.check_output([sys.executable, CLIENT / "generate.py"], text=True)
    assert (CLIENT / "src/methods.ts").read_text() == generated, "run `make docs`"


@pytest.mark.slow
def test_it_calls_runs_and_streams_across_a_killed_server(run, user, flow, web, settings, alice, closing):
    node, compiler = need_host("node") / "bin", need_host("typescript") / "node_modules/.bin/tsc"
    env = sealed_environment(user, PATH=f"{node}:{PATH}")
    copy = shutil.copytree(CLIENT, user / "client", ignore=shutil.ignore_patterns("node_modules", "dist"))
    (copy / "src/program.ts").write_text(PROGRAM)
    subprocess.run([compiler], cwd=copy, env=env, check=True, timeout=120)

    settings(f'[llm.providers]\nlocal = {{base_url = "{web.url}/v1", model = "small"}}')
    web.on("/v1/chat/completions", Answer(openai_events("Hi ", "Ada ✓")))
    say = step(
        "say", "llm.complete", {"provider": "local", "prompt": "{{ input.name }}"}, depends_on=["wait"]
    )
    flows = [flow(gated("wait"), say, name="job"), flow(shell("a", "exit 1"), name="failing")]
    server = Server(run, "--flows", ",".join(flows), TENFOUR_TOKEN=TOKEN)
    command = [node / "node", copy / "dist/program.js", server.url, TOKEN]
    program = closing.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
    closing.callback(program.kill)
    said = [json.loads(program.stdout.readline()) for _ in range(5)]
    eventually(log)
    server.kill()
    server.start()
    open_gate()
    assert said + [json.loads(line) for line in program.stdout] == [
        ["remote", "queued"],
        ["unauthorized", "invalid", "failed", "refused"],
        ["a.bin", 1_200_000, True, 0],
        *[["run.started", None, None], ["step.started", "wait", None]],
        *[["step.interrupted", "wait", None], ["run.interrupted", None, None], ["run.started", None, None]],
        *[["step.started", "wait", None], ["step.completed", "wait", None], ["step.started", "say", None]],
        *[["model.token", "say", "Hi "], ["model.token", "say", "Ada ✓"]],
        *[["step.completed", "say", None], ["run.completed", None, None]],
        "Hi Ada ✓",
    ]
    assert alice.read()[0].body == "héllo"
