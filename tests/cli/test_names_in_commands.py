"""Names that are not ASCII, in commands, git and a server."""

import tenfour
from tests.rig import repositories
from tests.rig.needs import need_posix
from tests.rig.repositories import git
from tests.rig.server import Server


def test_flags_and_variables_take_any_spelling_in_any_locale(run):
    run("me", TENFOUR_AS="José", LC_ALL="C")
    run("--as", "后端", "send", "JOSE\u0301", "你好", LC_ALL="C")
    assert "后端: 你好" in run("read", TENFOUR_AS="josé").stdout


def test_columns_line_up_after_wide_characters_and_marks(run, connect):
    for name in ("后端服务", "ผู้ช่วย", "Jose\u0301"):
        connect(name)
    rows = run("--as", "后端服务", "who").stdout.splitlines()
    width = rows[0].index("STATE")
    for name, columns in (("后端服务", 8), ("ผู้ช่วย", 4), ("José", 4)):
        [rest] = [row.removeprefix(name) for row in rows if row.startswith(name)]
        assert columns + len(rest) - len(rest.lstrip()) == width


def test_an_ascii_name_loads_none_of_unicodes_data(run, connect):
    connect("后端"), connect("bob"), connect("alice")
    imports = run("--as", "alice", "send", "bob", "你好", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "tenfour.config.names" in imports
    assert "unicode_names" not in imports


def test_a_spawned_agent_gets_a_branch_of_its_name_and_lands_it(run, shop, home):
    need_posix("a program named true")
    home.mkdir(0o700, exist_ok=True)
    (home / "config.toml").write_text('[crew.workers.pi]\ncommand = ["true"]\n')
    folder = run.json("spawn", "pi", "--name", "Jose\u0301-后端", "--worktree", cwd=shop)["folder"]
    assert git(folder, "branch", "--show-current") == "tenfour/José-后端"
    repositories.commit(shop.joinpath(folder), {"new.py": "one\n"})
    landed = run.json("land", cwd=folder, TENFOUR_AS="josé-后端")
    assert (landed["state"], landed["branch"]) == ("landed", "tenfour/José-后端")
    assert [each["branch"] for each in run.json("who") if each["name"] == "José-后端"] == [
        "tenfour/José-后端"
    ]


def test_a_token_acts_under_such_a_name_in_such_a_channel(run, alice):
    alice.join("Équipe")
    token = run("token", "create", "Ольга", "--channels", "E\u0301QUIPE").stdout.strip()
    with tenfour.Client(Server(run).url, token=token) as client:
        client.join("équipe")
        client.send("#ÉQUIPE", "привет")
    assert [(each.sender, each.to) for each in alice.read()] == [("Ольга", "#Équipe")]


def test_a_schedule_has_one_name_in_any_spelling(run, bob):
    adding = ("0 0 29 2 *", "send", "bob", "hello")
    run("schedule", "add", "Отчёт", *adding)
    assert "already" in run("schedule", "add", "отчёт", *adding, status=3).stderr
    run("schedule", "run", "ОТЧЁТ")
    assert [each.sender for each in bob.read(wait=True, timeout=60)] == ["schedule.Отчёт"]
