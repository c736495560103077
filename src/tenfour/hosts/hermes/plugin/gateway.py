"""What the plugin uses of the gateway beyond the public plugin API, looked up in `parts`.

Hermes keeps a conversation for each speaker and each thread of a chat. A route says where one is.
"""

import asyncio
from dataclasses import replace
from typing import Any

from . import parts
from .internals import can_inject_by

Route = dict[str, Any]

# Here any message may open a thread, which is part of its channel. A Telegram topic is a chat of its own.
_THREADED = ("discord", "slack")


def _store() -> Any:
    return parts.STORE.of(parts.runner())


def is_serving() -> bool:
    runner = parts.runner()
    return bool(parts.SERVING.of(runner)) and not getattr(runner, "_startup_restore_in_progress", False)


def route_of(source: Any) -> Route:
    route: Route = source.to_dict() | {"role_authorized": getattr(source, "role_authorized", False)}
    route.pop("message_id", None)
    return route


def _source(route: Route) -> Any:
    source = parts.SOURCE.find().from_dict(route)
    return replace(source, role_authorized=True) if route.get("role_authorized") else source


def outside_threads(route: Route) -> Route:
    """Return the route of a thread's channel. Any other route is returned as it is."""
    if route["platform"] not in _THREADED or not route.get("thread_id"):
        return route
    return route | {
        "chat_id": route.get("parent_chat_id") or route["chat_id"],
        "chat_type": "group" if route["chat_type"] == "thread" else route["chat_type"],
        "thread_id": None,
        "parent_chat_id": None,
    }


def chat_of(route: Route, profile: str) -> str:
    """Return a chat's key, such as `irc:#team`. It names the profile, as two bots can see the same id."""
    route, profile = outside_threads(route), route.get("profile") or profile
    key = ":".join(filter(None, (route["platform"], route["chat_id"], route.get("thread_id"))))
    return key if profile == "default" else f"{profile}/{key}"


def session_key(route: Route) -> str:
    key_for = parts.KEY_FOR.of(_store())
    return str(key_for(_source(route))) if key_for else ""


def session_key_of_turn() -> str:
    look_up = parts.TURN_VARIABLE.find()
    return str(look_up("HERMES_SESSION_KEY")) if look_up else ""


def stored_route(key: str) -> Route | None:
    list_sessions = parts.STORED_SESSIONS.of(_store())
    origins = (
        entry.origin for entry in (list_sessions() if list_sessions else ()) if entry.session_key == key
    )
    return next((route_of(origin) for origin in origins if origin), None)


def is_working(key: str, as_hooks_say: bool) -> bool:
    """Say whether a turn is running. No hook reports one that died on an error from the model."""
    running = parts.RUNNING_AGENTS.of(parts.runner())
    return as_hooks_say if running is None else key in running


def can_end_turn() -> bool:
    return parts.RUNNING_AGENTS.is_on(parts.runner())


def end_turn(key: str) -> None:
    agent = parts.RUNNING_AGENTS.of(parts.runner()).get(key)
    if hasattr(agent, "interrupt"):  # A placeholder stands there until the agent is built.
        agent.interrupt()


def is_allowed(route: Route) -> bool:
    """Say whether Hermes still allows the speaker. It does not check a wake against its allow-lists."""
    check = parts.IS_AUTHORIZED.of(parts.runner())
    return bool(check and check(_source(route)))


def can_wake(ctx: Any, route: Route) -> bool:
    if not is_serving():
        return False
    if adapter_for := parts.ADAPTER.of(parts.runner()):
        return adapter_for(_source(route)) is not None
    return can_inject_by(ctx, "origin")


def wake(ctx: Any, route: Route, text: str) -> bool:
    """Start a turn in the chat, after any that is running. The reply is posted to the chat."""
    if not (can_wake(ctx, route) and is_allowed(route)):
        return False
    runner, source = parts.runner(), _source(route)
    if not (adapter_for := parts.ADAPTER.of(runner)):
        # This needs the user's grant. By `session_key`, it would do nothing in a chat that has had no turn.
        return bool(ctx.inject_message(text, origin=route))
    event = parts.EVENT.find()(text=text, source=source, internal=True)
    asyncio.run_coroutine_threadsafe(adapter_for(source).handle_message(event), parts.LOOP.of(runner))
    return True
