"""One streamed exchange with a model, through its maker's SDK. The SDKs retry a 429 or a 5xx themselves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from tenfour.errors import TenfourError

if TYPE_CHECKING:
    from openai import OpenAI, Stream
    from openai.types.chat import ChatCompletionChunk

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
_UNKNOWN_ENDING = "The reply ended with {}, so it may not be whole. See what the provider means by that."


class ProviderUnavailable(TenfourError):
    """The provider failed in a way that makes it worth asking the fallback."""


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
            raise TenfourError(
                f"{exchange.provider} refused the request: {error}. Check its model and its key."
            ) from None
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


def openai(exchange: Exchange, base_url: str | None, key: str, write: Callable[[str], None]) -> None:
    import openai as sdk

    refusal = ""
    with (
        _explaining(sdk, exchange),
        sdk.OpenAI(api_key=key, base_url=base_url, timeout=SILENCE_SECONDS) as client,
    ):
        is_third_party = _is_third_party(base_url, "api.openai.com")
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


def anthropic(exchange: Exchange, base_url: str | None, key: str, write: Callable[[str], None]) -> None:
    import anthropic as sdk

    with (
        _explaining(sdk, exchange),
        sdk.Anthropic(api_key=key, base_url=base_url, timeout=SILENCE_SECONDS) as client,
    ):
        if _is_third_party(base_url, "api.anthropic.com"):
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
