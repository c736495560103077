"""The `llm.complete` step."""

import io
import json
from dataclasses import replace
from typing import Any, Literal

from tenfour.core import limits
from tenfour.errors import Invalid, TenfourError
from tenfour.flows import documents, grammar, values
from tenfour.flows.context import Context
from tenfour.flows.events import Scribe
from tenfour.flows.registry import step
from tenfour.flows.steps.providers import APIS, Exchange, Outage
from tenfour.flows.values import Shape

MOST_REPAIRS = 5
SHOWN_CHARACTERS = 400


@step("llm.complete")
def complete(
    context: Context,
    provider: str,
    prompt: Any,
    system: str = "",
    model: str | None = None,
    response_format: Literal["text", "json"] = "text",
    repairs: int = 2,
    fallback: str | None = None,
    max_tokens: int | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Ask a model, and give its text or its JSON. `options` go into the request as they are."""
    if not 0 <= repairs <= MOST_REPAIRS:
        raise Invalid(f"repairs is out of range. Give a number from 0 to {MOST_REPAIRS}.")
    model = model or _model(context, provider)
    if not model:
        raise Invalid(f"No model is named. Give `model`, or set it under [llm.providers.{provider}].")
    spare = [(fallback, _model(context, fallback) or model)] if fallback else []
    if response_format == "json":
        fit = f" that fits this JSON Schema: {json.dumps(context.schema)}" if context.schema else "."
        system = f"{system}\n\nReply with nothing but one JSON value{fit}".lstrip()
    asking = Exchange(
        provider, model, system, [_turn("user", values.as_text(prompt))], max_tokens, options or {}
    )
    while True:
        try:
            reply = _exchange(context, replace(asking))
        except Outage:
            if not spare:
                raise
            asking.provider, asking.model = spare.pop()
            continue
        if response_format == "text":
            return reply
        try:
            return _parsed(reply, context.schema)
        except Invalid as error:
            if (repairs := repairs - 1) < 0:
                raise TenfourError(
                    f"The model gave no usable JSON, and has no repair left. {error}"
                ) from None
            again = f"{error}\nReply again, with nothing but the JSON."
            asking.messages = [
                *asking.messages,
                _turn("assistant", context.secrets.hidden(reply.strip()) or "(nothing)"),
                _turn("user", context.secrets.hidden_in_error(again)),
            ]


def _turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def _parsed(reply: str, schema: dict[str, Any] | None) -> Any:
    return Shape(schema).check(documents.from_reply(reply, "The reply"), "The reply")


def _settings(context: Context, provider: str) -> dict[str, str]:
    known: dict[str, dict[str, str]] = context.around.hub.settings["llm.providers"]
    if provider.lower() not in known:
        raise Invalid(f"In the settings, {grammar.unknown('provider', provider, list(known))}")
    return known[provider.lower()]


def _model(context: Context, provider: str) -> str:
    return context.secrets.expand(_settings(context, provider).get("model", ""), hide=False)


def _exchange(context: Context, exchange: Exchange) -> str:
    given = _settings(context, exchange.provider)
    base_url, key = (context.secrets.expand(given.get(name, "")) for name in ("base_url", "api_key"))
    api = given.get("api", "openai")
    if given.get("base_url") and not base_url and exchange.provider.lower() != api:
        # The SDK would send the prompt and this provider's key to its own maker.
        raise Invalid(
            f"The base_url of {exchange.provider} is {given['base_url']}, which is empty. Set that variable."
        )
    reply, tail, problem = io.StringIO(), "", None
    scribe = Scribe(context)

    def write(text: str) -> None:
        nonlocal tail
        context.pause()
        reply.write(text)
        if reply.tell() > limits.OUTPUT_BYTES:
            raise values.oversized("The reply")
        tail = context.secrets.hidden(tail + text)[-SHOWN_CHARACTERS:]
        context.around.progress(context.path, "writing", tail)
        scribe.write(text)

    # Recorded before it is sent, so that a timeout does not lose the prompt.
    earlier = context.details.get("exchanges", [])
    context.details["exchanges"] = [*earlier, dict(vars(exchange))]
    try:
        # With no key at all, an SDK would send this server the one that it finds in the environment.
        APIS[api](exchange, base_url or None, key or "none", write)
    except TenfourError as error:
        problem = str(error)
        raise
    finally:
        scribe.finish()
        done: list[Any] = [*earlier, vars(exchange) | {"reply": reply.getvalue(), "error": problem}]
        tokens = {side: sum(each["tokens"].get(side) or 0 for each in done) for side in ("input", "output")}
        context.details.update(exchanges=done, tokens=tokens)
        context.budget.spend(sum(each or 0 for each in exchange.tokens.values()))
    return reply.getvalue()
