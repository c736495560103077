"""Codex under `exec`."""

from typing import Any

from tenfour.hosts.headless import EventTurn


class Headless(EventTurn):
    def command(self) -> list[str]:
        worker, earlier = self.order.worker, self.order.conversation.id
        resume = ["resume", earlier] if earlier else []
        return [*worker.command, "exec", *worker.args, "--json", "--skip-git-repo-check", *resume, "-"]

    def on_event(self, event: dict[str, Any]) -> None:
        if event["type"] == "thread.started":
            self.report.conversation = event["thread_id"]
        elif event["type"] == "item.completed" and event["item"]["type"] == "agent_message":
            self.report.result = event["item"]["text"]
            self.note("assistant", self.report.result)
        elif event["type"] == "item.completed":
            self.note(event["item"]["type"], event["item"])
        elif event["type"] == "error":
            self.warn(event["message"])
        elif event["type"] == "turn.failed":
            self.fail(event["error"]["message"])
        elif event["type"] == "turn.completed":
            self.count_total(input=event["usage"]["input_tokens"], output=event["usage"]["output_tokens"])
