"""The wire formats that hosts speak to a model. Each reads a request and writes a reply."""

import json
import uuid
from dataclasses import dataclass, field


@dataclass
class Request:
    body: dict = field(repr=False)
    text: str = field(repr=False)  # every message
    latest: str  # what follows the last assistant message: the user's words, or tool results
    tools: list = field(repr=False)  # the names on offer


class ChatCompletions:
    """The OpenAI chat-completions wire format."""

    def read(self, body):
        messages = body["messages"]
        start = max((i + 1 for i, m in enumerate(messages) if m["role"] == "assistant"), default=0)
        # Instructions are not news, even in the first request: a trigger must not match the system prompt.
        latest = [m for m in messages[start:] if m["role"] not in ("system", "developer")]
        tools = [tool["function"]["name"] for tool in body.get("tools") or ()]
        return Request(body, _words(messages), _words(latest), tools)

    def write(self, request, reply):
        """Return the content type and the content."""
        message = {"role": "assistant", "content": reply.text or None}
        if reply.calls:
            message["tool_calls"] = [self._tool_call(i, *each) for i, each in enumerate(reply.calls)]
        finish = "tool_calls" if reply.calls else "stop"
        if not request.body.get("stream"):
            whole = self._completion(request, "chat.completion", message=message, finish_reason=finish)
            return "application/json", whole
        chunk = self._completion(request, "chat.completion.chunk", delta=message, finish_reason=finish)
        return "text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n"

    def _tool_call(self, index, tool, arguments):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        return {"index": index, "id": _id("call"), "type": "function", "function": function}

    def _completion(self, request, kind, **choice):
        return json.dumps(
            {
                "id": "scripted",
                "object": kind,
                "created": 0,
                "model": request.body.get("model"),
                "choices": [{"index": 0, **choice}],
                "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
            }
        )


class Messages:
    """The Anthropic Messages wire format."""

    def read(self, body):
        # The system prompt has a field of its own. System entries among the messages are news, from hooks.
        messages = body["messages"]
        start = max((i + 1 for i, m in enumerate(messages) if m["role"] == "assistant"), default=0)
        tools = [tool["name"] for tool in body.get("tools") or ()]
        return Request(body, _words(messages), _words(messages[start:]), tools)

    def write(self, request, reply):
        blocks = [{"type": "text", "text": reply.text}] if reply.text else []
        for tool, arguments in reply.calls:
            blocks.append({"type": "tool_use", "id": _id("toolu"), "name": tool, "input": arguments})
        stop = {"stop_reason": "tool_use" if reply.calls else "end_turn"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {
            "id": _id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request.body.get("model"),
            "usage": usage,
        }
        if not request.body.get("stream"):
            return "application/json", json.dumps({**message, "content": blocks, **stop})
        return _stream(
            {"type": "message_start", "message": {**message, "content": []}},
            *(event for index, block in enumerate(blocks) for event in self._events(index, block)),
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        )

    def _events(self, index, block):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}


class Responses:
    """The OpenAI Responses wire format.

    A tool in a namespace is named `namespace.tool`. One that takes free text is called with `input`.
    """

    def read(self, body):
        items = body["input"]
        start = max((i + 1 for i, item in enumerate(items) if self._is_the_models(item)), default=0)
        # The system prompt is the developer messages that open the input. Later ones are news, from hooks.
        start = start or next((i for i, item in enumerate(items) if item.get("role") != "developer"), 0)
        return Request(body, _words(items), _words(items[start:]), list(self._tools(body)))

    def write(self, request, reply):
        tools = self._tools(request.body)
        content = [{"type": "output_text", "text": reply.text}]
        items = [{"type": "message", "id": _id("msg"), "role": "assistant", "content": content}]
        items = items if reply.text else []
        items += [self._call(tool, tools.get(tool), arguments) for tool, arguments in reply.calls]
        response = {"id": _id("resp"), "usage": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}}
        return _stream(
            {"type": "response.created", "response": response},
            *({"type": "response.output_item.done", "item": item} for item in items),
            {"type": "response.completed", "response": response | {"output": items}},
        )

    def _is_the_models(self, item):
        return item.get("role") == "assistant" or item.get("type", "").endswith("_call")

    def _tools(self, body):
        """The kind of each tool, by name."""
        kinds = {}
        for holder in [body, *body["input"]]:
            for tool in holder.get("tools") or ():
                if tool["type"] == "namespace":
                    kinds |= {f"{tool['name']}.{each['name']}": each["type"] for each in tool["tools"]}
                else:
                    kinds[tool.get("name", tool["type"])] = tool["type"]
        return kinds

    def _call(self, tool, kind, arguments):
        namespace, _, name = tool.rpartition(".")
        item = {"call_id": _id("call"), "name": name} | ({"namespace": namespace} if namespace else {})
        if kind == "custom":
            return item | {"type": "custom_tool_call", "input": arguments["input"]}
        return item | {"type": "function_call", "arguments": json.dumps(arguments)}


class GenerateContent:
    """The Gemini wire format. The model's name and the choice to stream are in the path, not the body."""

    def __init__(self, *, streams):
        self._streams = streams

    def read(self, body):
        contents = body["contents"]
        start = max((i + 1 for i, each in enumerate(contents) if each.get("role") == "model"), default=0)
        tools = [
            each["name"] for tool in body.get("tools") or () for each in tool.get("functionDeclarations", ())
        ]
        return Request(body, self._text(contents), self._text(contents[start:]), tools)

    def write(self, request, reply):
        parts = [{"text": reply.text}] if reply.text else []
        parts += [{"functionCall": {"name": tool, "args": arguments}} for tool, arguments in reply.calls]
        response = json.dumps(
            {
                "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
                "usageMetadata": {"promptTokenCount": reply.input_tokens, "candidatesTokenCount": 1},
            }
        )
        return (
            ("text/event-stream", f"data: {response}\n\n")
            if self._streams
            else ("application/json", response)
        )

    def _text(self, contents):
        found = []
        for part in (part for content in contents for part in content["parts"]):
            result = part.get("functionResponse", {}).get("response", {})
            found += [part.get("text"), result.get("output"), result.get("error")]
        return _words(found)


def _words(content):
    """The text in messages, their parts and their tool results, however they nest."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_words, content)))
    if isinstance(content, dict):
        return _words([content.get(key) for key in ("text", "content", "output")])
    return content or ""


def _id(kind):
    return f"{kind}_{uuid.uuid4().hex}"


def _stream(*events):
    return "text/event-stream", "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)


FORMATS = {
    "/v1/chat/completions": ChatCompletions(),
    "/v1/messages": Messages(),
    "/v1/responses": Responses(),
    "streamGenerateContent": GenerateContent(streams=True),
    "generateContent": GenerateContent(streams=False),
}
