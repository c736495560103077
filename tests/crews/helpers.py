from pathlib import Path

import psutil

from tests.rig.repositories import git


def task(id, files=None, **keys):
    owned = {} if files is None else {"files": files.split()}
    return {"id": id, "goal": f"Do {id}", "agent": "script"} | owned | keys


def tasks(crew):
    return {each.id: each.state for each in crew.tasks}


def on_branch(run_id, path):
    return git(".", "show", f"tenfour/{run_id}:{path}")


def subjects(run_id):
    """The task of each commit on the run's branch, oldest first."""
    trailers = git(".", "log", "--format=%(trailers:key=Tenfour-Task,valueonly)", f"HEAD..tenfour/{run_id}")
    return [line.split()[1].removesuffix(".") for line in trailers.splitlines() if line][::-1]


def worktrees():
    return [*git(".", "worktree", "list").splitlines()[1:], *Path.home().glob(".tenfour/worktrees/*/*")]


def workers_of(user):
    """The processes that any step started under this home folder."""
    found = psutil.process_iter(["environ", "cmdline"])
    variables = ((each, each.info["environ"] or {}) for each in found)
    return [each for each, env in variables if env.get("HOME") == str(user) and "TENFOUR_STEP" in env]
