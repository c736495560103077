"""Setup undoes itself in settings with comments, also after an edit, when its copy is of no use."""

import pytest

from tenfour.hosts import registry
from tenfour.hosts.host_spec import SetupScope
from tenfour.hosts.setup.install_items import plan_changes

FILES = {
    "opencode": (".config/opencode/tui.jsonc", '"plugin": ["./mine.js"]'),
    "copilot": (".copilot/mcp-config.json", '"mcpServers": {"mine": {"command": "x"}}'),
    "gemini": (".gemini/settings.json", '"hooks": {"BeforeTool": [{"hooks": [{"command": "x"}]}]}'),
}
LAYOUTS = [
    '\ufeff{\r\n\t// Mine.\r\n\tENTRY,\r\n\t"theme": "dark" // Last.\r\n}\r\n',
    '{\n  "theme": "dark", /* a, */\n  ENTRY,\n}',
    '// Above.\n{"url": "http://a/*b", "theme": "dark"}\n// Below.\n',
    '{\n  "theme": "dark"\n  // "plugin": [],\n}\n',
]


def set_up(host, *, remove):
    for change in plan_changes(registry.load(host).install_items(SetupScope()), remove=remove):
        change.make()


@pytest.mark.parametrize("host", FILES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_users_own_edit_remains(user, host, layout):
    path, entry = FILES[host]
    file, before = user / path, layout.replace("ENTRY", entry).encode()
    file.parent.mkdir(parents=True)
    file.write_bytes(before)
    set_up(host, remove=False)
    assert b"tenfour" in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(b"dark", b"light"))
    set_up(host, remove=True)
    assert file.read_bytes() == before.replace(b"dark", b"light")


@pytest.mark.parametrize("host", FILES)
def test_a_file_that_cannot_be_read_leaves_its_host_alone(user, run, host):
    file = user / FILES[host][0]
    file.parent.mkdir(parents=True)
    file.write_bytes("{}".encode("utf-16"))
    failed = run("setup", host, status=2)
    assert f"{file} cannot be edited" in failed.stderr
    assert list(file.parent.iterdir()) == [file]
