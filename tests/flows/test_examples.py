"""The examples that need a model, by the real command. The web and each model are stand-ins."""

import json
import shutil
from pathlib import Path

import pytest

from tests.rig.command import Command
from tests.rig.nats import Broker
from tests.rig.sealed import PROJECT
from tests.rig.server import Server
from tests.rig.web import Answer, openai_events

from .steps.test_web_requests import COMMENT, ISSUE, ISSUE_PATH

EXAMPLES = PROJECT / "examples"
CHAT = "/v1/chat/completions"

# Texts are near if both mention checkpoints, and the reranker prefers long ones.
SENTENCE_TRANSFORMERS = """
class Vector(float):
    __matmul__ = float.__mul__

class SentenceTransformer:
    def __init__(self, name): ...
    def encode(self, texts, normalize_embeddings):
        return [Vector("checkpoint" in text) for text in texts]

class CrossEncoder:
    def __init__(self, name): ...
    def predict(self, pairs):
        return [len(text) for _, text in pairs]
"""


@pytest.fixture(autouse=True)
def services(web, settings):
    settings(
        f'github.url = "{web.url}"\nsearch.url = "{web.url}"\n'
        f'llm.providers.local = {{base_url = "{web.url}/v1", model = "small"}}\n'
    )


def prompts(web):
    return [each.json["messages"][-1]["content"] for each in web.asked if each.path == CHAT]


def test_a_summary_that_is_too_long_for_the_model_is_forked_with_fewer_comments(run, web):
    comments = [COMMENT | {"body": f"Remark {number}"} for number in range(40)]
    web.on(ISSUE_PATH, Answer(ISSUE), Answer(ISSUE))
    web.on(f"{ISSUE_PATH}/comments", Answer(comments), Answer(comments))
    too_long = {"message": "The maximum context length is 512 tokens.", "code": "context_length_exceeded"}
    summary = {"summary": "It hangs.", "next_steps": []}
    web.on(CHAT, Answer({"error": too_long}, 400), Answer(openai_events(json.dumps(summary))))

    given = json.dumps({"url": "https://github.com/o/r/issues/7"})
    failed = run.json("run", EXAMPLES / "issue_summary.yaml", "--input", given, "--fail-on", "never")
    assert "maximum context length" in failed["reason"]
    assert "Shorten the prompt" in failed["reason"]

    fork = run.json("replay", "fork", failed["id"], "--patch", '{"max_comments": 5}')
    assert (fork["state"], fork["output"]) == ("completed", summary)
    assert [prompt.count("Remark") for prompt in prompts(web)] == [40, 5]
    assert '"next_steps"' in prompts(web)[1]
    run("replay", "verify", fork["id"])


def test_research_is_embedded_and_reranked_on_a_worker(run, web, tmp_path, closing):
    broker = closing.enter_context(Broker(tmp_path / "broker"))
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    (libraries / "sentence_transformers.py").write_text(SENTENCE_TRANSFORMERS)
    token = "a-token-that-both-machines-share"
    offered = ",".join(str(EXAMPLES / f"research/{name}.yaml") for name in ("embedding", "rerank"))
    worker = closing.enter_context(Command(tmp_path / "worker"))
    where = ["--nats", f"{broker.url}/gpu"]
    variables = {"TENFOUR_TOKEN": token, "PYTHONPATH": str(libraries)}
    Server(worker, "--flows", offered, *where, bind=None, cwd=libraries, **variables)

    texts = ["A long text about something else entirely"] * 5 + ["checkpoint" + "!" * n for n in range(10)]
    hits = [{"url": f"page-{number}", "content": text} for number, text in enumerate(texts)]
    web.on("/search", Answer({"results": hits}))
    web.on(CHAT, Answer(openai_events("It copies the log back.")))
    shutil.copy(EXAMPLES / "research/research.yaml", Path())  # Alone, so that only the worker has the rest.
    given = json.dumps({"question": "What is a checkpoint?"})
    done = run.json(
        "run", "research.yaml", "--input", given, TENFOUR_TOKEN=token, TENFOUR_REMOTE_WORKERS=broker.url
    )

    assert done["output"] == {
        "summary": "It copies the log back.",
        "sources": ["page-12", "page-13", "page-14"],
    }
    assert prompts(web)[0].startswith(f"Source 1: {texts[-1]}\n")
    run("replay", "verify", done["id"])
