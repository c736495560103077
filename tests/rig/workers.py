"""A command that stands as a worker, and does for each launch what a test has scripted."""

import json

from .needs import need_no_wine
from .waiting import eventually

_WORKER = """
turns="$0/${TENFOUR_AS%-??????}"
mkdir -p "$turns"
turn=$(ls "$turns" | grep -c prompt)
cat > "$turns/$turn.draft" && mv "$turns/$turn.draft" "$turns/$turn.prompt"
until_file() { while [ ! -e "$HOME/$1" ]; do sleep 0.05; done; }
. "$turns/$turn.sh"
"""


class Workers:
    """The worker is named `script`. A task's reviewer goes by `TASK-review`."""

    def __init__(self, home):
        self._folder, self._settings = home.parent / "turns", home / "config.toml"
        home.mkdir(0o700, exist_ok=True)
        self.configure()

    def configure(self, more=""):
        command = json.dumps(["sh", "-c", _WORKER, str(self._folder)])
        self._settings.write_text(f"{more}\n[crew.workers.script]\ncommand = {command}\n")

    def will(self, agent, *scripts):
        """In a script, `until_file NAME` waits for that file in the home folder."""
        need_no_wine("sh")
        (self._folder / agent).mkdir(parents=True, exist_ok=True)
        for number, script in enumerate(scripts, len(list((self._folder / agent).glob("*.sh")))):
            (self._folder / agent / f"{number}.sh").write_text(script)

    def says(self, agent, *answers):
        self.will(agent, *(f"cat <<'END'\n{answer}\nEND" for answer in answers))

    def prompts(self, agent):
        return [each.read_text() for each in sorted((self._folder / agent).glob("*.prompt"))]

    def launched(self, agent, times=1):
        return eventually(lambda: self.prompts(agent)[times - 1 :])[0]
