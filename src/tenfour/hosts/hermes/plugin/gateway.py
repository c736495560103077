"""What the plugin uses of the gateway beyond the public plugin API, looked up as in `internals`.

Hermes keeps a conversation for each person and each thread of a chat. A route says where one is.
"""

import asyncio
from dataclasses import replace
from typing import Any

from .internals import find

Route = dict[str, Any]

# Here any message may open a thread, which is part of its channel. A Telegram topic is a chat of its own.
_THREADED = ("discord", "slack")


def _runner() -> Any:
    reference = find("gateway.run", "_gateway_runner_ref")
    return reference and reference()


def is_serving() -> bool:
    runner = _runner()
    return getattr(runner, "_running", False) and not getattr(runner, "_startup_restore_in_progress", False)


def route_of(source: Any) -> Route:
    route: Route = source.to_dict() | {"role_authorized": getattr(source, "role_authorized", False)}
    route.pop("message_id", None)
    return route


def _source(route: Route) -> Any:
    source = find("gateway.session", "SessionSource").from_dict(route)
    return replace(source, role_authorized=True) if route.get("role_authorized") else source


def outside_threads(route: Route) -> Route:
    if route["platform"] not in _THREADED or not route.get("thread_id"):
        return route
    return route | {
        "chat_id": route.get("parent_chat_id") or route["chat_id"],
        "chat_type": "group" if route["chat_type"] == "thread" else route["chat_type"],
        "thread_id": None,
        "parent_chat_id": None,
    }


def chat_of(route: Route, profile: str) -> str:
    """Such as `irc:#team`. Two profiles' bots can see the same id, so the key tells them apart."""
    route, profile = outside_threads(route), route.get("profile") or profile
    key = ":".join(filter(None, (route["platform"], route["chat_id"], route.get("thread_id"))))
    return key if profile == "default" else f"{profile}/{key}"


def session_key(route: Route) -> str:
    key_for = getattr(getattr(_runner(), "session_store", None), "_generate_session_key", None)
    return str(key_for(_source(route))) if key_for else ""


def session_key_of_turn() -> str:
    look_up = find("gateway.session_context", "get_session_env")
    return str(look_up("HERMES_SESSION_KEY")) if look_up else ""


def stored_route(key: str) -> Route | None:
    store = getattr(_runner(), "session_store", None)
    origins = (entry.origin for entry in (store.list_sessions() if store else ()) if entry.session_key == key)
    return next((route_of(origin) for origin in origins if origin), None)


def is_working(key: str, as_hooks_say: bool) -> bool:
    """No hook tells of a turn that died on an error from the model."""
    running = getattr(_runner(), "_running_agents", None)
    return as_hooks_say if running is None else key in running


def is_allowed(route: Route) -> bool:
    """Hermes checks no wake against its allow-lists and pairing, and they may have changed."""
    check = getattr(_runner(), "_is_user_authorized", None)
    return bool(check and check(_source(route)))


def _adapter(route: Route) -> Any:
    adapter_for = getattr(_runner(), "_adapter_for_source", None)
    return adapter_for(_source(route)) if adapter_for and is_serving() else None


def can_wake(route: Route) -> bool:
    return _adapter(route) is not None


def wake(route: Route, text: str) -> bool:
    """An internal event waits for a running turn, and the reply is posted to the chat."""
    if not ((adapter := _adapter(route)) and is_allowed(route)):
        return False
    event = find("gateway.platforms.base", "MessageEvent")(text=text, source=_source(route), internal=True)
    asyncio.run_coroutine_threadsafe(adapter.handle_message(event), _runner()._gateway_loop)
    return True
