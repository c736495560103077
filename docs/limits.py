"""The tables of limits in docs/reference.md, with figures from the code."""

# ruff: noqa: E501  # A row of a table is one line.

import pkgutil
import re

# In a row, {module:NAME} is that constant of the package. After it, `bytes` or `seconds` gives it a unit.
SECTIONS = {
    "Mail": """
        A message or an answer | {config.limits:MESSAGE_BYTES bytes} of UTF-8 | Refused
        A message's attachments | {config.limits:ATTACHMENTS} files, and {config.limits:ATTACHMENT_BYTES bytes} in all | Refused
        An attachment's name | {config.limits:ATTACHMENT_NAME_BYTES} bytes | Shortened
        Stored attachments | `retention.attachment_megabytes` | Those of the oldest finished mail go, and then new ones are refused
        Unread in one inbox | {config.limits:UNREAD}, or half of `retention.megabytes` | Refused, from the sources that filled it
        Unread from one source, in a full inbox | {core.mail.retention:SOURCE_MESSAGES}, or 1/{core.mail.retention:SOURCE_FRACTION} of what the inbox may hold in bytes | That source is refused
        Unread attachments from one machine or token | Half of `retention.attachment_megabytes` | Refused
        Members of a channel | {config.limits:MEMBERS} | Refused
        Posts that a new member gets as unread | {config.limits:BACKLOG_POSTS} | The rest are in `history`
        A role, status, capability or key | {config.limits:LABEL_CHARACTERS} characters | Refused
        A name | {config.names:LONGEST} characters, and {config.names:LONGEST_BYTES} bytes | Refused
        A message that is indexed for search | {core.mail.search_index:LONGEST_INDEXED bytes} | It is still found, but more slowly
        An agent's capabilities | {config.limits:CAPABILITIES} | Refused
        An answer's schema | {config.limits:SCHEMA_CHARACTERS} characters | Refused
        Checking a value against a schema | {core.requests.schema_validator:SECONDS seconds} of processor time, and {core.requests.schema_validator:SECONDS_PER_MIB seconds} more for each MiB | The value is refused
        A schema's pattern, with its required repeats written out | About {core.requests.schema_patterns:LONGEST_EXPANSION} characters | Refused
        What a model is given at a time | {config.limits:HANDOVER_CHARACTERS} characters | The rest waits
        A `peer_*` tool's wait in Hermes | {hosts.hermes.plugin.hooks:WAIT_SECONDS seconds} | It returns, and its request stays open
        `TENFOUR_BODY`, under `watch --exec` | {system.programs:VARIABLE_BYTES} bytes | Cut; standard input has it all
        A settings file | {config.settings:FILE_BYTES bytes} | Refused
        `tenfour.log` | {system.logs:FILE_BYTES bytes} | It replaces `tenfour.log.1`
        Waiting for the store's lock | {store.database:LOCK_TIMEOUT seconds} | It fails, and changes nothing
        The store's log, while a reader is suspended | {store.database:LOG_CEILING bytes} | Writers wait, then fail, until it is resumed or ended
    """,
    "Watching": """
        Activity entries that are kept | {config.limits:ACTIVITY_ENTRIES}, for `retention.days` | The oldest go
        One activity entry | {config.limits:ACTIVITY_CHARACTERS} characters | Cut
        Events in the feed | One for each {core.maintenance:BYTES_PER_EVENT} bytes of `retention.megabytes` | The oldest go
        Lines of a plain command's launch in `tail` | {workers.worker_process:TRANSCRIPT_ENTRIES} | The rest are only in its answer
        A shell agent's time as `active` | {config.limits:ACTIVE_SECONDS seconds} after a command | It shows as offline
        Desktop notifications | One in {api.needs:GAP_SECONDS seconds} | What is new is shown together
        Waiting for a host to end an interrupted turn | {core.actions.interrupting:ENDING_SECONDS seconds} | Its next tool call is denied
    """,
    "Teams": """
        Open tasks on a project's board | {config.limits:OPEN_TASKS} | Refused
        Dependencies of one task | {config.limits:TASK_DEPENDENCIES} | Refused
        Silence of a shell that owns a task | {config.limits:TASK_SILENCE seconds} | The task goes back on the board
        Tasks in one `crew work --board` | {crews.board_work:MAX_TASKS} | The rest stay on the board
        Notes in a project | {config.limits:NOTES} | Refused
        A note | {config.limits:NOTE_BYTES bytes} | Refused
        Versions of a note | {config.limits:NOTE_VERSIONS} | The oldest goes
        Text in `note list` | 1 MiB in all | Each `text` is null: use `note get`
    """,
    "Files": """
        Paths in one call | {config.limits:PATHS} | Refused
        A path or a glob | {core.files.patterns:MAX_LENGTH} characters | Refused
        A glob's brace alternatives | {core.files.patterns:MAX_ALTERNATIVES} | Refused
        A shell command that the guard reads | {guards.parsers.bash:MAX_LENGTH bytes} | It is only observed, and the caller is told
        Files in one command that are checked before it runs | {config.limits:PATHS} | The rest are only observed, and the caller is told
        A file that is copied before a peer's command | {config.limits:COPY_BYTES bytes}, and {config.limits:COPY_TOTAL_BYTES bytes} for a checkout | It is still compared, and its owner is told that there is no copy
        Making first copies, at one tool call | {config.limits:COPY_SECONDS seconds} | The owner is told, and the next call goes on
        An ignored file that is watched because a script wrote it | {config.limits:IGNORED_BYTES bytes}, and {config.limits:IGNORED_OF_A_KIND} with one ending | It is watched only if reserved. The author of a large one is told
        Files searched for scripts' edits, outside git | {config.limits:SEARCHED_FILES} | The agent is told to reserve its files
        Files in a checkout that is searched whole for scripts' work | {guards.observing.recent_writes:LARGE_CHECKOUT} | Linux reports what changed, if the folders fit in 1/16 of your inotify watches. Otherwise a hook waits for `git status` while a peer runs commands
        A hook's wait for Tenfour | {hosts.relay:TIMEOUT_SECONDS seconds}, or {hosts.hermes.plugin.hooks:HOOK_SECONDS seconds} in Hermes | The tool runs unchecked, and you are told
        Copies of an agent's work after it exits | {config.limits:PROTECTED_AFTER_EXIT seconds} | No more are made
        A difference shown in a stopped write | {guards.stale_writes:SHOWN_CHARACTERS} characters | The agent must read the file
        A file that can count as read | {guards.stale_writes:COMPARED_BYTES bytes} | Edit a part of it, or have the peer commit it
        What one read counts for | {guards.reads:TOOL_BYTES} bytes, or {guards.reads:SHELL_BYTES} in a shell | The agent is told which line to go on from
    """,
    "Flows and crews": """
        A flow file, or a YAML input file | {config.limits:FLOW_BYTES bytes}; twice that with aliases | Refused
        Steps in a flow; items in a fan-out | {config.limits:STEPS} | Refused
        Nesting, in a file or of flows | {config.limits:NESTING} levels | Refused
        An input or an output | {config.limits:OUTPUT_BYTES bytes} | Refused
        An exported run | {config.limits:EXPORT_BYTES bytes} | Refused
        Repeating an interrupted hand-off | {remote.handoff_records:REPEAT_DAYS} days | Refused: fork the run
        A run that is handed off | About 6 MiB, compressed | Refused
        Processor time for a template, or for `replay verify` | {system.resource_limits:SECONDS seconds}, and {system.resource_limits:SECONDS_PER_MIB seconds} for each MiB of data | It fails
        Memory for either | {system.resource_limits:MEMORY bytes}, and {system.resource_limits:MEMORY_PER_BYTE} times the data | It fails
        Defaults that a schema adds to one value | {flows.values:MAX_DEFAULTS} | Refused
        Steps that have not started, in an exported run | {flows.runs.run_record:MAX_UNSTARTED} | Refused
        Open approvals in one run | {flows.engine.executor:MAX_OPEN_APPROVALS} | The rest are asked as those are answered
        The diff of one field | About {flows.replay.diffs:FIELD_CHARACTERS} characters | The rest is left out
        The diffs of two runs | About {flows.replay.diffs:TOTAL_CHARACTERS} characters | Each further field gets a line or two
        Flow files in an added repository | {flows.definition.added_flows:MAX_FILES} | Refused
        An MCP server's start | {flows.steps.mcp_servers:START_SECONDS seconds} | The step fails
        A crew's brief | {config.limits:BRIEF_CHARACTERS} characters | Refused
        Tasks from a planner or from `peer_flow` | {crews.plans:MAX_TASKS} | Refused
        Items of a `for_each` whose checks are tried before the first launch | {flows.runs.forecast:LISTED_ITEMS} | The rest are tried when they start
        An ACP agent's first reply | {workers.acp_turn:START_SECONDS seconds} | Its attempt fails
        Lines in a row from a host or an ACP agent that are not events | {workers.worker_process:STRAY_LINES} | Its attempt fails
        A pull request's description | {crews.branches.pull_requests:DESCRIPTION_CHARACTERS} characters | Cut
        A schedule's outputs | The last {schedules.firings:FIRINGS_KEPT} | Older ones go
        Each of those | {schedules.firings:KEPT_CHARACTERS} characters | Cut
        A schedule's report | {schedules.firings:REPORTED_CHARACTERS} characters | Cut
    """,
    "Serving": """
        A line, a body or a remote step's input by URL | {config.limits:CALL_BYTES bytes} | `too_large`, or closed
        Calls in a batch | {config.limits:BATCH_CALLS} | An invalid request
        Messages from one `read`, `take` or `history` | {config.limits:REPLY_MESSAGES}, over a network | Unread ones wait for the next call
        Events from one `feed` | {config.limits:REPLY_EVENTS}, over a network | Ask for fewer
        Connections | {rpc.http_server:MAX_CONNECTIONS} | Status 503
        Calls under way, waits included | {rpc.token_dispatcher:CALLS_AT_ONCE} | `busy`
        Runs of one flow | {rpc.offered_flows:RUNS_AT_ONCE}, or `--runs` | `busy`
        An unfinished request or an unread reply | {rpc.http_server:TIMEOUT_SECONDS seconds}, to twice that | Closed
    """,
    "Links": """
        Linked channels | {links.membership:MAX_LINKS} | Refused
        Peers connected to one machine | {links.p2p.peer_connections:MAX_PEERS} | Mail reaches the others through them
        Handshakes, for one source | 10 at once, then 1 a second | Refused
        Handshakes, in all | 64 at once, then 20 a second | Refused
        Connections that have not proved membership | {links.p2p.endpoints:MAX_UNPROVED} | Refused
        Each of those | {links.p2p.peer_connections:PROOF_SECONDS seconds}, {links.p2p.peer_connections:UNPROVED_BYTES bytes} | Closed
        A frame | {links.sync.peer_protocol:UNPROVED_FRAME_BYTES bytes} before a proof, then one entry | Closed at its header
        What a member may send | {links.p2p.peer_connections:BYTES_A_SECOND bytes} a second | It is made to wait
        An entry | {links.sync.entries:MAX_ENTRY_BYTES bytes} | Dropped
        Entries that wait, in a channel | {links.sync.receiver:EARLY_ENTRIES}, or {links.sync.receiver:EARLY_BYTES bytes} | Dropped, to be sent again
        How long an entry waits | {links.sync.entry_log:EARLY_SECONDS seconds} | Dropped, to be sent again
        Streams in a channel | {links.sync.entry_log:MAX_STREAMS} | New ones from other machines are dropped
        Code that comes with a request | {git.commit_bundles:CHECKOUT_FILES} files, {git.commit_bundles:CHECKOUT_BYTES bytes}, {git.commit_bundles:CHECKOUT_DEPTH} folders deep, and half of the free space | Refused
        Worktrees for the code of one machine that is not allowed | {teams.request_worktrees:UNALLOWED_BYTES bytes} in all | The request fails
        Waiting for a machine to say which commits it has | {core.actions.code_sending:REPLY_SECONDS seconds} | It is sent the whole history
        A request's worktree, once its work has gone back | {teams.request_worktrees:ANSWERED_SECONDS seconds} | Removed
        Reservations that a machine announces | 1,000, or {links.sync.rosters:PATTERN_BYTES bytes} | The rest cause no warning
        The life of a pairing code | {links.pairing:CODE_SECONDS seconds} | Refused
        Requests for a code, by one machine | One in {links.pairing:ASK_SECONDS seconds} | It waits
        Machines that wait for approval, in a channel | {links.pairing:MAX_PENDING} | The next gets no code yet
        Wrong codes | {links.pairing:MAX_WRONG_CODES} in {links.pairing:LOCKOUT_SECONDS seconds} | Approval is locked for as long
    """,
    "The control room": """
        Messages at a time; pairs in the index | {core.views.room_views:PAGE} | Search covers everything
        Messages in a page that you are reading | {core.views.room_views:LONGEST_PAGE} | A link leads to the later ones
        Activity on an agent's page | The latest {web.room_methods:ACTIVITY_SHOWN} | Use `tenfour tail`
        Tasks in Board | {web.room_methods:TASKS_SHOWN} open, and {web.room_methods:COMPLETED_TASKS_SHOWN} done | Ask for more, or use `tenfour task list`
        A running check's output | The last {crews.checks:SHOWN_CHARACTERS} characters | The rest is left out
        Edits in Files | The latest {web.room_methods:EDITS_SHOWN} | The feed has the rest
        Rows of a table | 100, with stuck and waiting agents first | Ask for all
        An opened replay | 4 MiB | Use `tenfour replay inspect`
        Steps in a run's graph | 1,000 | Only the timeline is drawn
        Trying merges, while Files is open | After each agent's edit, and about twice a minute | Choose "Try again"
        Doctor, while Health is open | Every 10 minutes | Use `tenfour doctor`
    """,
}
UNITS = {
    "bytes": {1 << 30: "GiB", 1 << 20: "MiB", 1 << 10: "KiB"},
    "seconds": {3_600: "h", 60: "min", 1: "s"},
}


def figure(match):
    name, _, kind = match[1].partition(" ")
    value = pkgutil.resolve_name(f"tenfour.{name}")
    if not kind:
        return f"{value:,}"
    return next(f"{value / size:g} {unit}" for size, unit in UNITS[kind].items() if value >= size)


def tables():
    yield "## Limits"
    for title, rows in SECTIONS.items():
        lines = ["What | Limit | Past it", "--- | --- | ---", *rows.strip().splitlines()]
        table = "\n".join(f"| {line.strip()} |" for line in lines)
        yield f"### {title}"
        yield re.sub(r"\{(.+?)\}", figure, table)
