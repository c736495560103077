"""One streamed exchange with a model, through its maker's SDK. The SDKs retry a 429 or a 5xx themselves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tenfour.errors import TenfourError

SILENCE_SECONDS = 300
ANTHROPIC_TOKENS = 4_096  # Its API has no default.


class Outage(TenfourError):
    """Another provider might do better."""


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

    @property
    def is_cut_short(self) -> bool:
        return self.finish in ("length", "max_tokens", "content_filter", "refusal")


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
        raise Outage(f"{exchange.provider} is not answering: {error or type(error).__name__}") from None
    if exchange.finish is None:
        raise Outage(f"{exchange.provider} broke off in the middle of its reply.")


def openai(exchange: Exchange, base_url: str | None, key: str, write: Callable[[str], None]) -> None:
    import openai as sdk

    system: list[Any] = [{"role": "system", "content": exchange.system}] if exchange.system else []
    # OpenAI's newer models refuse the older name, and many other servers know no other.
    limit = {"max_tokens" if base_url else "max_completion_tokens": exchange.max_tokens}
    with (
        _explaining(sdk, exchange),
        sdk.OpenAI(api_key=key, base_url=base_url, timeout=SILENCE_SECONDS) as client,
        client.chat.completions.create(
            model=exchange.model,
            messages=system + exchange.messages,
            stream=True,
            stream_options={"include_usage": True},
            extra_body=(limit if exchange.max_tokens else {}) | exchange.options,
        ) as stream,
    ):
        for chunk in stream:
            if chunk.usage:
                exchange.tokens = {
                    "input": chunk.usage.prompt_tokens,
                    "output": chunk.usage.completion_tokens,
                }
            for choice in (chunk.choices or [])[:1]:
                write((choice.delta and choice.delta.content) or "")
                exchange.finish = choice.finish_reason or exchange.finish


def anthropic(exchange: Exchange, base_url: str | None, key: str, write: Callable[[str], None]) -> None:
    import anthropic as sdk

    with (
        _explaining(sdk, exchange),
        sdk.Anthropic(api_key=key, base_url=base_url, timeout=SILENCE_SECONDS) as client,
        client.messages.stream(
            model=exchange.model,
            system=exchange.system or sdk.omit,
            messages=exchange.messages,
            max_tokens=exchange.max_tokens or ANTHROPIC_TOKENS,
            extra_body=exchange.options,
        ) as stream,
    ):
        for text in stream.text_stream:
            write(text)
        message = stream.get_final_message()
        exchange.tokens = {"input": message.usage.input_tokens, "output": message.usage.output_tokens}
        exchange.finish = message.stop_reason


APIS = {"openai": openai, "anthropic": anthropic}
