"""Runs Codex as a worker, with `codex exec`."""

from typing import Any

from tenfour.workers.worker_process import JsonEventTurn


class CodexTurn(JsonEventTurn):
    def command(self) -> list[str]:
        worker, earlier = self.request.worker, self.request.conversation.id
        resume = ["resume", earlier] if earlier else []
        return [*worker.command, "exec", *worker.args, "--json", "--skip-git-repo-check", *resume, "-"]

    def on_event(self, event: dict[str, Any]) -> None:
        if event["type"] == "thread.started":
            self.outcome.conversation = event["thread_id"]
        elif event["type"] == "item.completed" and event["item"]["type"] == "agent_message":
            self.outcome.result = event["item"]["text"]
            self.add_to_transcript("assistant", self.outcome.result)
        elif event["type"] == "item.completed":
            self.add_to_transcript(event["item"]["type"], event["item"])
        elif event["type"] == "error":
            self.on_retry(event["message"])
        elif event["type"] == "turn.failed":
            self.fail(event["error"]["message"])
        elif event["type"] == "turn.completed":
            self.count_total(input=event["usage"]["input_tokens"], output=event["usage"]["output_tokens"])


TURN = CodexTurn
