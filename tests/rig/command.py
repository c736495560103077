"""The real `tenfour` command, and Python scripts, in a sealed environment."""

import json
import subprocess
import sys
from contextlib import ExitStack

from .sealed import TENFOUR, sealed_environment


class Command(ExitStack):
    """Closing it kills what it started. Keywords in capitals are extra variables."""

    program = TENFOUR

    def __init__(self, user):
        super().__init__()
        self.user = user

    def __call__(self, *words, status=0, input=b"", cwd=None, via=(), **env):
        done = subprocess.run(
            [*via, self.program, *words],
            env=sealed_environment(self.user, **env),
            cwd=cwd,
            input=input,
            capture_output=True,
            timeout=120,
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert "Traceback" not in done.stderr, done.stderr
        assert "failed unexpectedly" not in done.stderr + done.stdout, done
        assert done.returncode == status, done
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def start(self, *words, **options):
        return self._spawn([self.program, *words], **options)

    def script(self, source, *arguments, **options):
        return self._spawn([sys.executable, "-uc", source, *arguments], **options)

    def _spawn(self, command, cwd=None, stdout=subprocess.PIPE, **env):
        environment = sealed_environment(self.user, **env)
        process = subprocess.Popen(
            command, env=environment, cwd=cwd, stdin=subprocess.PIPE, stdout=stdout, text=True
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process
