"""The `llm.complete` step, and the streamed exchange with a model that it makes through a provider's SDK.

The SDKs retry a 429 or a 5xx themselves, and each is imported only when it is used.
"""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import urlsplit

from tenfour import structs
from tenfour.config import limits, names
from tenfour.errors import Invalid, TenfourError
from tenfour.flows import values
from tenfour.flows.definition import documents
from tenfour.flows.runs import run_store
from tenfour.flows.step_registry import step
from tenfour.flows.steps.step_context import StepContext
from tenfour.flows.values import JsonSchema

if TYPE_CHECKING:
    from openai import OpenAI, Stream
    from openai.types.chat import ChatCompletionChunk


MAX_REPAIRS = 5
SHOWN_CHARACTERS = 400
SILENCE_SECONDS = 300
REFUSAL_CHARACTERS = 2_000
ANTHROPIC_TOKENS = 4_096  # Its API has no default.

# The endings of a whole reply: those of OpenAI and Anthropic, and what compatible servers say for the same.
GOOD_ENDINGS = ("stop", "end_turn", "stop_sequence", "eos", "eos_token", "end")
_CUT_SHORT = "The reply was cut short ({}). Raise max_tokens, or ask for less."
_REFUSED = "The model refused to reply ({}). Change the prompt, or the model."
_TOOL_CALL = (
    "The model stopped to use a tool ({}), which this step cannot go on from. Take tools out of options."
)
_BAD_ENDINGS = {
    "length": _CUT_SHORT,
    "max_tokens": _CUT_SHORT,
    "model_context_window_exceeded": "The reply was cut short ({}). Shorten the prompt, or ask for less.",
    "schema_enforcement_failed": "The reply does not fit the format in options ({}). Simplify it, or retry.",
    "content_filter": _REFUSED,
    "refusal": _REFUSED,
    "tool_calls": _TOOL_CALL,
    "function_call": _TOOL_CALL,
    "tool_use": _TOOL_CALL,
    "pause_turn": _TOOL_CALL,
}
_TOO_LONG = re.compile(r"context[ _](?:length|window|size)|prompt is too long", re.IGNORECASE)
_SHORTEN = "Shorten the prompt: `tenfour replay fork` with --patch goes on with a smaller input."
_UNKNOWN_ENDING = "The reply ended with {}, so it may not be whole. See what the provider means by that."


class ProviderUnavailable(TenfourError):
    """The provider failed in a way that makes it worth asking the fallback."""


@dataclass(frozen=True)
class ModelServer:
    """How to reach a provider. It is apart from `Exchange`, which is recorded."""

    base_url: str | None
    key: str
    timeout: float


@dataclass
class Exchange:
    provider: str
    model: str
    system: str
    messages: list[Any]
    max_tokens: int | None
    options: dict[str, Any]
    finish: str | None = None
    tokens: dict[str, int] = field(default_factory=dict)


@contextmanager
def _explaining(sdk: Any, exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except TenfourError:
        raise
    except Exception as error:  # A stream that breaks can raise the transport's or the parser's own errors.
        status = error.status_code if isinstance(error, sdk.APIStatusError) else None
        if status and 400 <= status < 500 and status not in (408, 429):
            is_too_long = status == 413 or _TOO_LONG.search(str(error))
            advice = _SHORTEN if is_too_long else "Check its model and its key."
            raise TenfourError(f"{exchange.provider} refused the request: {error}. {advice}") from None
        raise ProviderUnavailable(
            f"{exchange.provider} is not answering: {error or type(error).__name__}"
        ) from None


def _require_whole(exchange: Exchange, refusal: str) -> None:
    """Raise unless the reply ended well. `refusal` is the model's reason, if it gave one."""
    if refusal:
        raise TenfourError(_REFUSED.format(f"refusal: {refusal}"))
    if exchange.finish is None:
        raise ProviderUnavailable(f"{exchange.provider} broke off in the middle of its reply.")
    if exchange.finish == "error":
        raise ProviderUnavailable(f"{exchange.provider} reported an error in the middle of its reply.")
    if exchange.finish not in GOOD_ENDINGS:
        raise TenfourError(_BAD_ENDINGS.get(exchange.finish, _UNKNOWN_ENDING).format(exchange.finish))


def _is_third_party(base_url: str | None, own_host: str) -> bool:
    """Whether the settings name a server that the SDK's environment variables were not meant for."""
    return base_url is not None and urlsplit(base_url)[:2] != ("https", own_host)


def openai(exchange: Exchange, server: ModelServer, write: Callable[[str], None]) -> None:
    import openai as sdk

    refusal = ""
    with (
        _explaining(sdk, exchange),
        sdk.OpenAI(api_key=server.key, base_url=server.base_url, timeout=server.timeout) as client,
    ):
        is_third_party = _is_third_party(server.base_url, "api.openai.com")
        if is_third_party:
            client.organization = client.project = client.admin_api_key = None
            client._custom_headers = {}  # From OPENAI_CUSTOM_HEADERS, which no argument switches off.
        with _open_chat(client, exchange, is_third_party) as stream:
            for chunk in stream:
                if usage := chunk.usage:  # Its prompt tokens include the cached ones.
                    exchange.tokens = {"input": usage.prompt_tokens, "output": usage.completion_tokens}
                for choice in chunk.choices or []:
                    if choice.index:  # Options can ask for several replies, whose pieces come mixed.
                        continue
                    if choice.delta:
                        write(choice.delta.content or "")
                        refusal = (refusal + (choice.delta.refusal or ""))[:REFUSAL_CHARACTERS]
                    if choice.finish_reason and exchange.finish in (None, *GOOD_ENDINGS):
                        exchange.finish = choice.finish_reason
    _require_whole(exchange, refusal)


def _open_chat(client: "OpenAI", exchange: Exchange, is_third_party: bool) -> "Stream[ChatCompletionChunk]":
    """Start the reply, with the limit on its tokens under the name that this server and model take.

    OpenAI's newer models refuse `max_tokens`, behind a gateway too. Many other servers know no other name,
    and would ignore the limit without a word, so they are tried with that one first.
    """
    from openai import BadRequestError

    def start(limit_name: str) -> "Stream[ChatCompletionChunk]":
        system: list[Any] = [{"role": "system", "content": exchange.system}] if exchange.system else []
        return client.chat.completions.create(
            model=exchange.model,
            messages=system + exchange.messages,
            stream=True,
            stream_options={"include_usage": True},
            extra_body=({limit_name: exchange.max_tokens} if exchange.max_tokens else {}) | exchange.options,
        )

    if is_third_party and exchange.max_tokens and "max_completion_tokens" not in exchange.options:
        try:
            return start("max_tokens")
        except BadRequestError as error:
            is_unsupported = (error.param, error.code) == ("max_tokens", "unsupported_parameter")
            if not is_unsupported and "max_completion_tokens" not in str(error):
                raise
    return start("max_completion_tokens")


def anthropic(exchange: Exchange, server: ModelServer, write: Callable[[str], None]) -> None:
    import anthropic as sdk

    with (
        _explaining(sdk, exchange),
        sdk.Anthropic(api_key=server.key, base_url=server.base_url, timeout=server.timeout) as client,
    ):
        if _is_third_party(server.base_url, "api.anthropic.com"):
            client._custom_headers = {}  # From ANTHROPIC_CUSTOM_HEADERS, which no argument switches off.
        with client.messages.stream(
            model=exchange.model,
            system=exchange.system or sdk.omit,
            messages=exchange.messages,
            max_tokens=exchange.max_tokens or ANTHROPIC_TOKENS,
            extra_body=exchange.options,
        ) as stream:
            for text in stream.text_stream:
                write(text)
            message = stream.get_final_message()
        usage = message.usage
        cached = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        exchange.tokens = {"input": (usage.input_tokens or 0) + cached, "output": usage.output_tokens}
        exchange.finish = message.stop_reason
    details = message.stop_details if exchange.finish == "refusal" else None
    _require_whole(exchange, (details and details.explanation) or "")


APIS = {"openai": openai, "anthropic": anthropic}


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
    prompt: Any,
    provider: str | None = None,
    system: str = "",
    model: str | None = None,
    response_format: Literal["text", "json"] = "text",
    repairs: int = 2,
    fallback: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    options: dict[str, Any] | None = None,
) -> Any:
    """Ask a model, and give its text or its JSON. `options` go into the request as they are.

    With `response_format: json`, the reply must fit the step's `output`, or the flow's if the step quotes
    `output_schema`. The model is told of a misfit up to `repairs` times. A reply that was cut short or
    refused fails the step. A 429 or a 5xx is retried twice. After that, or if the connection breaks, the
    `fallback` provider is asked. Variables such as `OPENAI_CUSTOM_HEADERS` are not sent to another
    `base_url`, so for a gateway that needs them export `OPENAI_BASE_URL` or `ANTHROPIC_BASE_URL` instead.
    """
    if not 0 <= repairs <= MAX_REPAIRS:
        raise Invalid(f"repairs is out of range. Give a number from 0 to {MAX_REPAIRS}.")
    provider = provider or _default_provider(context)
    model = model or _model(context, provider)
    if not model:
        raise Invalid(f"No model is named. Give `model`, or set it under [llm.providers.{provider}].")
    fallbacks = _fallbacks(context, provider, fallback)
    sampling = {} if temperature is None else {"temperature": temperature}
    if response_format == "json":
        fit = f" that fits this JSON Schema: {json.dumps(context.schema)}" if context.schema else "."
        system = f"{system}\n\nReply with nothing but one JSON value{fit}".lstrip()
    exchange = Exchange(
        provider=provider,
        model=model,
        system=system,
        messages=[_turn("user", structs.as_text(prompt))],
        max_tokens=max_tokens,
        options=sampling | (options or {}),
    )
    while True:
        try:
            reply = _exchange(context, replace(exchange))
        except ProviderUnavailable:
            if not fallbacks:
                raise
            exchange.provider = fallbacks.pop(0)
            exchange.model = _model(context, exchange.provider) or model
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


def _settings(context: StepContext, provider: str) -> dict[str, Any]:
    known: dict[str, dict[str, Any]] = context.hub.settings["llm.providers"]
    if provider.lower() not in known:
        raise Invalid(f"In the settings, {names.unknown('provider', provider, list(known))}")
    return known[provider.lower()]


def _default_provider(context: StepContext) -> str:
    """Return the provider that the settings choose, or else the only one that has a model."""
    settings = context.hub.settings
    if chosen := settings["llm.default_provider"]:
        return str(chosen)
    usable: list[str] = [name for name, table in settings["llm.providers"].items() if table.get("model")]
    if len(usable) != 1:
        raise Invalid(
            "No provider is named. Give `provider`, or set llm.default_provider in the home's config.toml."
        )
    return usable[0]


def _fallbacks(context: StepContext, provider: str, chosen: str | None) -> list[str]:
    """Return the providers to ask in turn: the step's or else the provider's fallback, its own, and so on."""
    found = [chosen] if chosen else []
    while True:
        asked = [provider.lower(), *(each.lower() for each in found)]
        following = _settings(context, asked[-1]).get("fallback")
        if not following or following in asked:
            return found
        found.append(following)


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
        server = ModelServer(base_url or None, key or "none", given.get("timeout", SILENCE_SECONDS))
        APIS[api](exchange, server, write)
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
