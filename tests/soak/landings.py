"""The part of the soak in which agents commit and land, from two worktrees and a clone of one repository.

The faults strike each `land` and what it starts. The agents themselves live on, and know what they have done.
"""

import os
import random
import shutil
import signal
import subprocess
import time
import traceback
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import ClassVar

import psutil

import tenfour

from ..rig import repositories
from ..rig.repositories import git
from .checker import grouped
from .fault_injector import FaultInjector, family_of, signal_each
from .shared_state import FORK, History

NAMES = ["ann", "ben", "cloner"]
USER_WORK = {"edited": "not staged", "staged": "not committed", "new": "not tracked"}

# A script that meets a trap renames it for itself, and stops dead.
PASSING = """#!/bin/sh
passing() {{
    if [ -e "{work}/trap $1" ] && mv "{work}/trap $1" "{work}/caught $$" 2>/dev/null; then kill -STOP $$; fi
}}
"""
CHECK = """
passing "in the check"
[ ! -e broken ] && git rev-parse HEAD >> {work}/passed
"""
GIT = """
case "$*" in
*"read-tree -m -u --no-recurse-submodules "[0-9a-f]*) passing "before the files move" ;;
*"update-ref -m tenfour land"*)
    passing "before the ref moves"
    {git} "$@" || exit
    passing "after the ref moves"
    exit
esac
exec {git} "$@"
"""
MOMENTS = ("in the check", "before the files move", "before the ref moves", "after the ref moves")


def read_or_none(file):
    with suppress(FileNotFoundError):
        return file.read_text()
    return None


class Lander:
    def __init__(self, shared, name, seed):
        self.shared, self.name, self.dice = shared, name, random.Random(seed)
        self.note = History(shared, name).note
        self.folder = shared.disk / name
        self.files, self.is_landed = {}, False

    def begin(self):
        self.shared.enter_home(0)
        os.chdir(self.folder)

    def move(self):
        lull = self.shared.lull.value
        if lull and self.is_landed:
            self.shared.lulled[NAMES.index(self.name)] = lull
            time.sleep(0.05)
            return
        is_broken = not lull and self.dice.random() < 0.15
        commit = None
        # On a full disk, or while a killed landing has the index, git refuses. Landing again is the remedy.
        with suppress(OSError, subprocess.CalledProcessError):
            commit = self.commit(is_broken)
        (landing := FORK.Process(target=self.land, args=(commit,))).start()
        landing.join()
        self.is_landed = bool(commit) and landing.exitcode == 0
        landing.close()
        changed = [name for name, text in self.files.items() if read_or_none(self.folder / name) != text]
        self.note("looked", changed=changed)

    def write(self, name):
        draft, text = self.shared.disk / f"{self.name}.draft", f"{self.dice.getrandbits(64):016x}"
        draft.write_text(text)
        draft.replace(self.folder / name)
        self.files[name] = text
        self.note("wrote", name=name, text=text)

    def commit(self, is_broken):
        self.write(f"{self.name}.untracked")
        self.write(f"{self.name}-{self.dice.randrange(5)}")
        if is_broken:
            (self.folder / "broken").touch()
        else:
            (self.folder / "broken").unlink(missing_ok=True)
        # This would record half a landing, if one were left lying about.
        git(self.folder, "add", "--all", "--", ".", ":!*.untracked")
        git(self.folder, "commit", "--message", "Work")
        self.note("committed", commit=(commit := git(self.folder, "rev-parse", "HEAD")))
        return commit

    def land(self, work):
        """Do as the command does, in a process that may be killed."""
        try:
            with tenfour.connect(self.name) as me:
                landing = me.land()
        except (tenfour.TenfourError, OSError) as error:
            state = getattr(error, "details", {}).get("state")
            self.note("not landed", state=state, why=str(error))
            if not shutil.disk_usage(self.shared.disk).free:
                self.note("full")
                self.shared.tallies["full"].value += 1
        except BaseException:
            self.note("crashed", why=traceback.format_exc())
        else:
            with suppress(subprocess.CalledProcessError):  # It may be killed, as a part of the landing.
                history = git(self.shared.disk / "project", "rev-list", "main")
                self.note("landed", work=work, commit=landing.commit, was_on_main=landing.commit in history)
            self.shared.tallies["landed"].value += 1
            return
        raise SystemExit(1)


def unchecked_commits(events):
    for repository in events["repository"]:
        for commit in set(repository.tips[1:]) - set(repository.passed):
            yield f"main was at {commit:.12}, which had not passed the check"


def lost_landings(events):
    for repository in events["repository"]:
        on_main = set(repository.history)
        for landing in events["landed"]:
            if not (landing.was_on_main and {landing.commit, landing.work or landing.commit} <= on_main):
                yield f"{landing.agent} was told that {landing.commit:.12} had landed, and it is not on main"


def lost_work(events):
    for look in events["looked"]:
        yield from (f"a landing changed {name}, which {look.agent} had written" for name in look.changed)
    for repository in events["repository"]:
        for name, text in USER_WORK.items():
            if repository.files.get(name) != text:
                yield f"a landing changed the user's file that was {text}"
        if events["settled"]:  # Each agent has then landed its last commit.
            yield from _missing_from_main(events, repository)


def _missing_from_main(events, repository):
    on_main = set(repository.history)
    for each in events["committed"]:
        if each.commit not in on_main:
            yield f"{each.agent}'s commit {each.commit:.12} is gone"
    for name, writes in grouped(events["wrote"], "name").items():
        if not name.endswith(".untracked") and repository.files.get(name) != writes[-1].text:
            yield f"main's checkout lacks what {writes[-1].agent} last wrote in {name}"
    if repository.status != ["M edited", "M  staged", "?? new"]:
        yield f"main's checkout is left with these changes: {repository.status}"


class Landings(FaultInjector):
    names = NAMES
    agent_type = Lander
    checks = (unchecked_commits, lost_landings, lost_work)
    least: ClassVar = {"landings": len(NAMES), "kills": len(MOMENTS), "refusals for a full disk": 1}
    unsettled: ClassVar = {}

    def conduct(self, seconds, faults):
        self.calm = ("landed", 1 if seconds else 0)  # A landing is slow, so a single round has no pauses.
        super().conduct(seconds, faults)

    def counts(self, events):
        return {
            "commits": len(events["committed"]),
            "landings": len(events["landed"]),
            "failed checks": sum(each.state == "check_failed" for each in events["not landed"]),
        }

    def own_faults(self):
        return {
            **{f"kill {moment}": partial(self.kill_at, moment) for moment in MOMENTS},
            "kill the command alone": self.kill_the_command_alone,
        }

    def prepare(self):
        self.root, work = self.shared.disk / "project", self.shared.work
        for name, script in (("check", CHECK), ("git", GIT)):
            (work / name).write_text((PASSING + script).format(work=work, git=shutil.which("git")))
            (work / name).chmod(0o755)
        (work / "passed").touch()
        for name, value in {"user.name": "Owner", "user.email": "owner@example.com", "gc.auto": "0"}.items():
            git(work, "config", "--global", name, value)
        settings = {".tenfour/config.toml": f'[project]\ncheck = "{work}/check"\n'}
        repositories.create(self.root, settings | {"edited": "", "staged": ""})
        for name in NAMES:
            copy = repositories.clone if name == "cloner" else repositories.worktree
            copy(self.root, self.shared.disk / name)
        repositories.write(self.root, USER_WORK)
        git(self.root, "add", "staged")
        os.chdir(self.root)
        with tenfour.connect() as user:
            user.trust()
        os.chdir(work)
        os.environ["PATH"] = f"{work}:{os.environ['PATH']}"
        import_module("tenfour.teams.landing")  # So that each fork need not.
        self.may_kill = self.more("landed", 2)

    def commands(self):
        """List the landings that are under way. An agent's other children are its own git commands."""
        found, own_name = [], psutil.Process().name()
        for agent in self.processes.values():
            for child in psutil.Process(agent.pid).children():
                with suppress(psutil.NoSuchProcess):
                    if child.name() == own_name and child.children():
                        found.append(child)
        return found

    def kill_processes(self, processes):
        self.note("killing", name="land")
        signal_each(processes, signal.SIGKILL)

    def harass(self):
        """It kills only so often, or on a slow machine no landing would ever end."""
        if self.loose_dice.random() < 0.1 and (commands := self.commands()):
            family = family_of(self.loose_dice.choice(commands))
            if self.may_kill():
                self.kill_processes(self.loose_dice.choice([family, family[:1]]))
                self.may_kill = self.more("landed", 2)
            else:
                self.stop_briefly(family)

    def catch(self, moment):
        """Stop a script there. Return it and the processes that led to it, the first of them first."""
        (self.shared.work / f"trap {moment}").touch()
        self.until(f"a landing {moment}", lambda: any(self.shared.work.glob("caught *")))
        [mark] = self.shared.work.glob("caught *")
        mark.unlink()
        line = [psutil.Process(int(mark.name.split()[1]))]
        self.until("its stopping", lambda: line[0].status() == psutil.STATUS_STOPPED)
        while line[0].ppid() not in (os.getpid(), *(agent.pid for agent in self.processes.values())):
            line.insert(0, line[0].parent())
        return line

    def kill_at(self, moment):
        self.kill_processes(self.catch(moment))

    def kill_the_command_alone(self):
        """The process that moves the branch goes on."""
        command, *others = self.catch("before the ref moves")
        self.kill_processes([command])
        signal_each(others, signal.SIGCONT)

    def fill_the_disk(self):
        """It fills as a branch moves, which is the worst time."""
        *_, script = self.catch(self.dice.choice(MOMENTS[1:]))
        with self.full_disk() as top_up:
            signal_each([script], signal.SIGCONT)
            self.until("refusals for want of space", self.more("full", len(NAMES)), top_up)

    def examine(self):
        super().examine()
        self.note(
            "repository",
            tips=git(self.root, "reflog", "--format=%H", "main").split()[::-1],
            history=git(self.root, "rev-list", "--topo-order", "--reverse", "main").split(),
            passed=(self.shared.work / "passed").read_text().split(),
            files={file.name: file.read_text() for file in self.root.iterdir() if file.is_file()},
            status=git(self.root, "status", "--porcelain").splitlines(),
        )
