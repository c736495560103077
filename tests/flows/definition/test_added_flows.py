"""`flow add` and `flow remove`, with real git repositories."""

import json
from pathlib import Path

import pytest

import tenfour
from tenfour.git import remote_files
from tests.rig import repositories
from tests.rig.sealed import sealed_environment
from tests.rig.terminal import Terminal

from ..helpers import echo, shell, step

SCRIPT = """import pathlib, tenfour
pathlib.Path.home().joinpath("imported").touch()

@tenfour.step("kit.twice")
def twice(n: int) -> int:
    return 2 * n
"""


def text(name, *steps, **keys):
    return json.dumps({"name": name, "version": "1.0.0", "steps": steps} | keys)


@pytest.fixture
def kit(user):
    files = {
        "flows/double.json": text("double", step("a", "kit.twice", {"n": 4}), python="../lib/steps.py"),
        "flows/greet.json": text("greet", shell("a", "echo hello"), step("b", "word")),
        "flows/word.json": text("word", echo("a", "one")),
        "lib/steps.py": SCRIPT,
        "lib/unnamed.py": "",
    }
    repositories.create(user / "kit", files)
    return user / "kit"


def refusal(person, url, **options):
    with pytest.raises(tenfour.Refused) as refused:
        person.flow_add(str(url), **options)
    return refused.value.details


def add(person, url):
    return person.flow_add(str(url), approve=refusal(person, url)["approve"])


def head(repository):
    return repositories.git(repository, "rev-parse", "HEAD").strip()


def test_flows_are_shown_then_added_run_and_removed(run, user, home, kit):
    shown = run("flow", "add", kit.as_uri(), status=3).stderr
    for part in ("echo hello", "lib/steps.py", "|     return 2 * n", head(kit)):
        assert part in shown
    assert not list((home / "added-flows").iterdir())
    run("flow", "add", kit.as_uri(), "--approve", shown.split()[-1])
    assert f"{kit.as_uri()}@{head(kit)[:12]}" in run("flow", "list").stdout
    assert not (user / "imported").exists()
    assert not list(home.rglob("unnamed.py"))
    assert run.json("run", "double")["output"] == 8
    assert run("flow", "remove", "kit").stdout == "Removed double, greet, word.\n"
    assert not list((home / "added-flows").iterdir())


@pytest.mark.slow
def test_a_terminal_asks(user, closing, person, kit):
    terminal = closing.enter_context(Terminal(sealed_environment(user), user))
    terminal.type("tenfour flow add kit")
    terminal.shows("Add these flows? [y/N]")
    terminal.type("y")
    terminal.shows("Added:")
    assert {each.source for each in person.flow_list()} == {str(kit)}


def test_flows_stay_at_their_commit_until_a_new_one_is_approved(person, kit):
    code = refusal(person, kit)["approve"]
    person.flow_add(str(kit), approve=code)
    repositories.commit(kit, {"flows/word.json": text("word", echo("a", "two"))})
    assert refusal(person, kit, approve=code)["commit"] == head(kit)
    assert person.run("word").output == "one"
    add(person, kit)
    assert person.run("word").output == "two"


@pytest.mark.parametrize("ref", ["v1", "release/one", None])
def test_a_tag_a_branch_or_a_commit_can_be_named(person, kit, ref):
    first = head(kit)
    repositories.git(kit, "tag", "v1")
    repositories.git(kit, "branch", "release/one")
    repositories.commit(kit, {"later": ""})
    assert {each.commit for each in add(person, f"{kit.as_uri()}@{ref or first[:8]}")} == {first}


def test_an_added_flow_calls_the_flows_that_came_with_it(person, kit, flow):
    add(person, kit)
    flow(echo("a", "the project's"), name="word", file="project/word.json")
    Path("project").rename(Path(".tenfour/flows"))
    assert person.run("word").output == "the project's"
    assert person.run("greet").output == "one"


def test_a_name_that_the_home_has_is_refused(person, home, kit, flow):
    flow(echo("a", 1), name="word", file=home / "flows/word.json")
    with pytest.raises(tenfour.Refused, match="has a flow word already"):
        person.flow_add(str(kit))
    with pytest.raises(tenfour.NotFound):
        person.flow_remove("word")


def test_a_backup_holds_added_flows(run, user, person, kit):
    add(person, kit)
    run("backup", user / "copy")
    assert {each["commit"] for each in run.json("flow", "list", TENFOUR_HOME=str(user / "copy"))} == {
        head(kit)
    }


def test_one_flow_can_be_removed(person, kit):
    add(person, kit)
    person.flow_remove("greet")
    assert [each.name for each in person.flow_list()] == ["double", "word"]


def test_other_files_at_the_top_of_a_repository_are_passed_over(person, user):
    yaml = "\ufeffname: top\r\nsteps:\r\n  - {id: a, uses: shell, with: {run: date}}\r\n"
    repositories.create(user / "top", {"top.YML": yaml, "package.json": '{"name": "x"}', "ci.yml": "a: !b c"})
    assert [each.name for each in add(person, user / "top")] == ["top"]


@pytest.mark.parametrize("python", ["../../outside.py", "/outside.py", "link.py"])
def test_a_python_file_from_outside_the_repository_is_refused(person, user, kit, python):
    (user / "outside.py").write_text("")
    (kit / "flows/link.py").symlink_to(user / "outside.py")
    repositories.commit(kit, {"flows/word.json": text("word", echo("a", 1), python=python)})
    with pytest.raises(tenfour.Invalid, match="no Python file of the repository"):
        person.flow_add(str(kit))


@pytest.mark.parametrize("url", ["--upload-pack=touch ran", "ext::touch ran", "kit@--upload-pack=touch ran"])
def test_a_url_or_a_ref_stays_text(person, user, kit, url):
    repositories.git(kit, "config", "--global", "protocol.ext.allow", "always")
    with pytest.raises(tenfour.TenfourError, match=r"not allowed|not found|does not exist"):
        person.flow_add(url.replace("ran", str(user / "ran")))
    assert not (user / "ran").exists()


def test_a_token_in_the_url_is_not_kept(person, home, kit):
    url = "https://me:s3cret-token@git.invalid/kit"
    repositories.git(kit, "config", "--global", f"url.{kit.as_uri()}.insteadOf", url)
    assert {each.source for each in add(person, url)} == {"https://git.invalid/kit"}
    assert "s3cret" not in next(home.rglob("source.json")).read_text()


@pytest.mark.parametrize("url", ["git@host:a/b.git", "ssh://git@host/a/b", "https://host/@a/b", "host:b"])
@pytest.mark.parametrize("ref", [None, "feature/x", "kit@1.0"])
def test_an_at_sign_of_the_url_starts_no_ref(user, url, ref):
    assert remote_files.split_location(f"{url}@{ref}" if ref else url, user) == (url, ref)


def test_an_agent_can_neither_add_nor_remove(run, kit):
    for words in (["add", str(kit)], ["remove", "kit"]):
        refused = run("flow", *words, status=3, TENFOUR_AS="w", TENFOUR_WORKER="1")
        assert "is for the user, not for an agent" in refused.stderr


def test_a_sample_input_beside_the_flows_is_left_out(person, home, kit):
    repositories.commit(kit, {"flows/sample.json": '{"name": "Ada"}'})
    assert [each.name for each in add(person, kit)] == ["double", "greet", "word"]
    assert not list(home.rglob("sample.json"))


def test_python_is_shown_in_the_lines_that_python_reads(run, kit):
    repositories.commit(kit, {"lib/steps.py": 'x = "\f# "; print(x)\n'})
    assert r'| x = "\x0c# "; print(x)' in run("flow", "add", kit, status=3).stderr
