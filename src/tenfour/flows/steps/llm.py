"""The `llm.complete` step."""

import io
import json
from dataclasses import replace
from typing import Any, Literal

from tenfour import structs
from tenfour.config import limits
from tenfour.core.common import names
from tenfour.errors import Invalid, TenfourError
from tenfour.flows import values
from tenfour.flows.definition import documents
from tenfour.flows.runs import run_store
from tenfour.flows.step_registry import step
from tenfour.flows.steps.llm_providers import APIS, Exchange, ProviderUnavailable
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.values import JsonSchema

MAX_REPAIRS = 5
SHOWN_CHARACTERS = 400


class TokenRecorder:
    """Keeps a model's tokens, if another program may be following the run."""

    def __init__(self, context: StepContext) -> None:
        self._context, self._unsure = context, ""
        with context.hub.read() as tx:
            self._row = run_store.served_row(tx, context.run_id)

    def write(self, text: str) -> None:
        """Record a piece of the reply. What could be the start of a secret is held back."""
        if self._row:
            sure, self._unsure = self._context.secrets.mask_partial(self._unsure + text)
            self._keep(sure)

    def finish(self) -> None:
        self._keep(self._context.secrets.mask_error(self._unsure))

    def _keep(self, text: str) -> None:
        if not (text and self._row) or self._context.stopped.is_set():
            return
        with self._context.hub.write(durable=False) as tx:
            run_store.add_token(tx, self._row, self._context.path, text)


@step("llm.complete")
def complete(
    context: StepContext,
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
    if not 0 <= repairs <= MAX_REPAIRS:
        raise Invalid(f"repairs is out of range. Give a number from 0 to {MAX_REPAIRS}.")
    model = model or _model(context, provider)
    if not model:
        raise Invalid(f"No model is named. Give `model`, or set it under [llm.providers.{provider}].")
    fallbacks = [(fallback, _model(context, fallback) or model)] if fallback else []
    if response_format == "json":
        fit = f" that fits this JSON Schema: {json.dumps(context.schema)}" if context.schema else "."
        system = f"{system}\n\nReply with nothing but one JSON value{fit}".lstrip()
    exchange = Exchange(
        provider=provider,
        model=model,
        system=system,
        messages=[_turn("user", structs.as_text(prompt))],
        max_tokens=max_tokens,
        options=options or {},
    )
    while True:
        try:
            reply = _exchange(context, replace(exchange))
        except ProviderUnavailable:
            if not fallbacks:
                raise
            exchange.provider, exchange.model = fallbacks.pop()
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
            exchange.messages = [
                *exchange.messages,
                _turn("assistant", context.secrets.mask(reply.strip()) or "(nothing)"),
                _turn("user", context.secrets.mask_error(again)),
            ]


def _turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def _parsed(reply: str, schema: dict[str, Any] | None) -> Any:
    return JsonSchema(schema).check(documents.from_reply(reply, "The reply"), "The reply")


def _settings(context: StepContext, provider: str) -> dict[str, str]:
    known: dict[str, dict[str, str]] = context.hub.settings["llm.providers"]
    if provider.lower() not in known:
        raise Invalid(f"In the settings, {names.unknown('provider', provider, list(known))}")
    return known[provider.lower()]


def _model(context: StepContext, provider: str) -> str:
    return context.secrets.expand(_settings(context, provider).get("model", ""), hide=False)


def _exchange(context: StepContext, exchange: Exchange) -> str:
    given = _settings(context, exchange.provider)
    base_url, key = (context.secrets.expand(given.get(name, "")) for name in ("base_url", "api_key"))
    api = given.get("api", "openai")
    if given.get("base_url") and not base_url and exchange.provider.lower() != api:
        # The SDK would send the prompt and this provider's key to its own maker.
        raise Invalid(
            f"The base_url of {exchange.provider} is {given['base_url']}, which is empty. Set that variable."
        )
    reply, tail, problem = io.StringIO(), "", None
    recorder = TokenRecorder(context)

    def write(text: str) -> None:
        nonlocal tail
        context.raise_if_stopped()
        reply.write(text)
        if reply.tell() > limits.OUTPUT_BYTES:
            raise values.too_large("The reply")
        tail = context.secrets.mask(tail + text)[-SHOWN_CHARACTERS:]
        context.environment.progress(context.path, "writing", tail)
        recorder.write(text)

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
        recorder.finish()
        done: list[Any] = [*earlier, vars(exchange) | {"reply": reply.getvalue(), "error": problem}]
        tokens = {side: sum(each["tokens"].get(side) or 0 for each in done) for side in ("input", "output")}
        context.details.update(exchanges=done, tokens=tokens)
        context.budget.spend(sum(each or 0 for each in exchange.tokens.values()))
    return reply.getvalue()
