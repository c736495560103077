"""Pushes a completed run's branch, and opens a pull request for it through `gh`.

Where it is to go is settled before the run starts, and kept in the head of its record. So it is opened by
whichever process completes the run, as after a retry. Both programs run as the user would run them, with
their credentials and their hooks.
"""

import re
import shlex
import subprocess
from pathlib import Path
from typing import Any

from tenfour.config import environment
from tenfour.core.caller import Caller
from tenfour.crews.branches import commit_messages, kept_files
from tenfour.crews.branches.worktrees import RunBranch
from tenfour.errors import Invalid, TenfourError
from tenfour.flows.definition.flow_graph import Flow
from tenfour.flows.runs.run_record import RUN, RunRecord, StepHistory
from tenfour.git import checkout, git_cli
from tenfour.structs import as_text
from tenfour.system import programs

HEAD_KEY = "pull_request"
TIMEOUT_SECONDS = 1_800
DESCRIPTION_CHARACTERS = 60_000  # GitHub takes 65,536.
QUOTED_CHARACTERS = 2_000

_URL_FILE = "pull-request.url"
_ERROR_FILE = "pull-request.error"
_DESCRIPTION_FILE = "pull-request.md"


def destination(caller: Caller, flow: Flow) -> dict[str, Any]:
    """Return where a run's pull request would go, for its record. Raise if it could not be opened."""
    if not any(step.uses == "goal" and step.arguments.get("files") for step in flow.all_steps()):
        raise Invalid("No task of this plan has `files`, so there would be nothing to push. Leave out --pr.")
    root = checkout.root(caller.folder)
    remotes = git_cli.run_for_line(root, "remote").split() if checkout.is_git(root) else []
    if not remotes:
        raise Invalid("--pr needs a remote to push to. Add one with `git remote add origin URL`.")
    current = git_cli.branch(root)
    remote = _push_remote(root, current, remotes)
    try:
        repository = _run(root, "gh", "repo", "view", "--json", "nameWithOwner", "--jq", ".nameWithOwner")
    except TenfourError as error:
        advice = "Install it from cli.github.com, and run `gh auth login`."
        raise Invalid(
            f"--pr needs GitHub's `gh`, logged in to this repository's host. {advice}\n{error}"
        ) from None
    try:
        listed = _run(root, "git", "ls-remote", "--heads", "--", remote, f"refs/heads/{current}")
    except TenfourError as error:
        raise Invalid(
            f"--pr cannot reach the remote {remote}. Fix that, or leave out --pr.\n{error}"
        ) from None
    if listed.split()[:1] != [git_cli.head(root)]:
        caller.callbacks.tell(
            f"Warning: {current} differs from what {remote} has. "
            "Any commits that you have not pushed will be in the pull request."
        )
    # A branch in a fork is named with its owner, and its base is the default branch of the original.
    owner = _owner(git_cli.run_for_line(root, "remote", "get-url", "--push", "--", remote))
    is_fork = len(remotes) > 1 and bool(owner) and owner.lower() != repository.partition("/")[0].lower()
    base = current if listed and not is_fork else None
    return {HEAD_KEY: {"remote": remote, "base": base, "owner": owner if is_fork else None}}


def _push_remote(root: str, branch: str, remotes: list[str]) -> str:
    for key in (f"branch.{branch}.pushRemote", "remote.pushDefault"):
        if (name := git_cli.run_for_line(root, "config", key, accept=(0, 1))) in remotes:
            return name
    if "origin" in remotes:
        return "origin"
    if len(remotes) > 1:
        raise Invalid("--pr cannot tell which remote to push to. Run `git config remote.pushDefault NAME`.")
    return remotes[0]


def _owner(url: str) -> str:
    """Return the owner in a remote's address. A local path has none."""
    found = re.search(r"[^/]{2}:(?:.*/)?([\w.-]+)/[^/]+/?$", url)
    return found[1] if found else ""


def open_if_wanted(home: Path, record: RunRecord, branch: RunBranch) -> None:
    """Open the pull request of a run that has completed. `outcome` then tells how that went."""
    wanted = record.head.get(HEAD_KEY)
    if not wanted or record[RUN].state != "completed":
        return
    folder = kept_files.run_folder(home, record.id)
    folder.mkdir(parents=True, exist_ok=True)
    if not branch.exists:
        (folder / _ERROR_FILE).write_text("No task was merged.", encoding="utf-8")
        return
    (folder / _DESCRIPTION_FILE).write_text(_description(record), encoding="utf-8", errors="replace")
    head = f"{wanted['owner']}:{branch.name}" if wanted["owner"] else branch.name
    create = ["gh", "pr", "create", "--head", head, "--title", _title(record)]
    create += ["--body-file", str(folder / _DESCRIPTION_FILE)]
    if wanted["base"]:
        create += ["--base", wanted["base"]]
    commands = [["git", "push", "--", wanted["remote"], f"refs/heads/{branch.name}"], create]
    try:
        while commands:
            output = _run(branch.root, *commands[0])
            commands.pop(0)
    except TenfourError as error:
        advice = f"To try again: {' && '.join(map(shlex.join, commands))}"
        (folder / _ERROR_FILE).write_text(f"{error}\n{advice}", encoding="utf-8", errors="replace")
    else:
        (folder / _URL_FILE).write_text(output.rpartition("\n")[2], encoding="utf-8")


def outcome(home: Path, run_id: str) -> tuple[str | None, str | None]:
    """Return the address of a run's pull request, and why it could not be opened. Either may be None."""
    folder = kept_files.run_folder(home, run_id)
    url, error = (
        file.read_text(encoding="utf-8") if file.exists() else None
        for file in (folder / _URL_FILE, folder / _ERROR_FILE)
    )
    return url, error


def _run(root: str, *command: str) -> str:
    """Run a command with the user's own settings, and return what it prints."""
    try:
        done = subprocess.run(
            programs.runnable(list(command)),
            cwd=root,
            env=environment.inherited() | {"GH_PROMPT_DISABLED": "1", "GH_NO_UPDATE_NOTIFIER": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
    except OSError as error:
        raise TenfourError(f"Could not run {command[0]} ({error.strerror}).") from None
    except subprocess.TimeoutExpired:
        raise TenfourError(f"`{command[0]} {command[1]}` took over {TIMEOUT_SECONDS} seconds.") from None
    if done.returncode:
        reason = re.sub(r"(?<=://)[^/\s]+@", "", done.stderr.strip())  # An address may hold a password.
        raise TenfourError(f"`{command[0]} {command[1]}` failed: {reason[-QUOTED_CHARACTERS:]}")
    return done.stdout.strip()


def _tasks(record: RunRecord) -> dict[str, StepHistory]:
    return {path: record[path] for path, uses in record.listing().items() if uses == "goal"}


def _goal(history: StepHistory) -> str:
    return str((history.at_start("arguments") or {}).get("goal", ""))


def _brief(record: RunRecord) -> str:
    given = record.head.get("input")
    return str(given.get("brief", "")) if isinstance(given, dict) else ""


def _title(record: RunRecord) -> str:
    goals = [_goal(each) for each in _tasks(record).values()]
    only_goal = goals[0] if len(goals) == 1 else ""
    return commit_messages.subject(_brief(record) or only_goal or record.flow.label.partition("@")[0])


def _description(record: RunRecord) -> str:
    """Describe each task, with its checks and reviews. The record's text has no secret in it."""
    parts = [_block(brief)] if (brief := _brief(record)) else []
    parts.append(f"A Tenfour crew did this, in run `{record.id}`.")
    tasks = _tasks(record)
    room = min(QUOTED_CHARACTERS, DESCRIPTION_CHARACTERS // (3 * len(tasks) + 1))
    for path, history in tasks.items():
        parts += [f"## Task {_code(path)}", *_task_paragraphs(history, room)]
    return "\n\n".join(parts)[:DESCRIPTION_CHARACTERS] + "\n"


def _task_paragraphs(history: StepHistory, room: int) -> list[str]:
    parts = [_block(goal.strip().partition("\n\n")[0], room)] if (goal := _goal(history)) else []
    if history.state != "completed":
        return [*parts, f"It was {history.state}, and none of its work is here."]
    details = history.last("details") or {}
    facts = [f"- Worker: {_code(details.get('agent', 'unknown'))}"]
    if commit := details.get("commit"):
        facts.append(f"- Commit: {commit}")
    if sent_back := history.count("reworking"):
        facts.append(f"- Attempts: {sent_back + 1}")
    checks = details.get("checks") or _recorded(history, "checks")
    codes = {as_text(each["command"]): each["code"] for each in checks}
    for command, code in codes.items():
        facts.append(f"- Check {_code(command)}: {'passed' if code == 0 else 'failed'}")
    if not codes:
        facts.append("- No check ran.")
    elif details.get("unverified"):
        facts.append("- **Unverified:** no check shows that this change works.")
    if not (reviews := _recorded(history, "reviews")):
        return [*parts, "\n".join([*facts, "- Nobody reviewed it."])]
    review = reviews[-1]
    facts.append(f"- Review by {_code(review['agent'])}: {review['verdict']}")
    return [*parts, "\n".join(facts), _block(review["text"], room)]


def _recorded(history: StepHistory, key: str) -> list[dict[str, Any]]:
    return [each for entry in history.entries for each in entry.data.get("details", entry.data).get(key, ())]


def _block(text: str, most: int = QUOTED_CHARACTERS) -> str:
    """Quote text so that it mentions nobody, closes no issue and loads no image."""
    shown = text.strip() if len(text) <= most else f"{text[:most]} [...]"
    fence = _ticks(shown).ljust(3, "`")
    return f"{fence}text\n{shown}\n{fence}"


def _code(text: str) -> str:
    shown = " ".join(text.split())[:300]
    padded = f" {shown} " if "`" in shown else shown
    return f"{_ticks(shown)}{padded}{_ticks(shown)}"


def _ticks(text: str) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * (longest + 1)
