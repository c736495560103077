import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenfour.guards.effects import FileWrite, GitEffect, LimitReached
from tenfour.guards.parsers.bash import MAX_LENGTH, effects
from tests.rig.repositories import contents, write
from tests.rig.sealed import sealed_environment


@pytest.fixture
def folder(tmp_path):
    names = ["a.py", "b.py", ".hidden.py", "two words", "src/c.py", "app/[id]/page.tsx", "home/rc"]
    write(tmp_path, {name: f"x {name}\n" for name in names})
    return tmp_path


def written(command, folder):
    """Relative paths, where a trailing slash marks a whole tree."""
    found = effects(command, str(folder), str(folder / "home"))
    return [os.path.relpath(effect.path, folder) + ("/" if effect.tree else "") for effect in found]


@pytest.mark.parametrize(
    "command",
    [
        "echo > n; echo >> a.py; echo &> o; echo >| p; echo &>> q; echo 2> r; echo >& s; > t",
        "cat > n <<EOF\nrm a.py\nEOF",
        "cat <<'EOF' > n && rm a.py\n$(rm b.py)\nEOF\nrm src/c.py",
        "cat <<EOF | tee n\n$(rm b.py)\nEOF",
        "cat <<EOF >n\n\\begin a.py\nEOF\nrm b.py",
        "tee <<EOF n o\ntext\nEOF",
        "rm a.py 2>/dev/null b.py",
        "2>n rm a.py",
        "touch n\n\\rm b.py",
        "rm a.py \\\n  b.py # src/c.py",
        "sed -i s/x/y/ a.py b.py",
        "sed -Ei -e s/x/y/ a.py --expression s/y/z/ b.py",
        "sed --in-place s/x/y/ a.py",
        "perl -Mstrict -pi -e s/x/y/ a.py",
        "mv a.py n",
        "cp -n a.py b.py; cp -n a.py n; mv -n a.py b.py; touch a.py",
        "cp -r src/. .",
        'cd src; touch "$(pwd)/n"',
        "mv a.py b.py src",
        "cp a.py b.py; cp a.py src; cp -t app a.py b.py; cp --target-directory=home a.py",
        "unlink a.py; truncate -s 0 b.py; touch -d yesterday n; touch -- -o",
        "ln -s a.py n; ln src/c.py; install -m 644 a.py o; dd if=a.py of=~/n",
        "cd src && echo > n",
        "cd src && cat c.py | tee n > o | cat; touch p",
        "(cd src; touch n) > o; touch p",
        "{ cd src; touch n; } > o; touch p",
        "cd src | cat; touch n",
        "cd src && touch n & wait; touch o",
        "echo $(cd src; touch n) `touch o`; touch p",
        "cd src; cd ../app; cd -; touch n; cd; touch o",
        "pushd src; touch n; popd; touch o",
        "if true; then rm a.py; fi; while true; do rm b.py; break; done; case x in x) touch n;; esac",
        'for f in *.py; do mv "$f" "$f.bak"; done',
        "env A=1 nohup nice -n 1 timeout -s INT 9 /bin/rm a.py; time command rm b.py; ! touch n",
        "env -C src touch n; touch o",
        "bash -ec 'cd src; sh -c \"touch n\"'; touch o",
        "F=n bash -c 'touch $F'; eval 'cd src'; touch o",
        "bash <<EOF\nrm a.py\nEOF\nbash <<< 'rm b.py'",
        'touch ~/n "$HOME/o" ${PWD}/p "~"',
        "A=src B=n; touch $A/$B.txt; C=$A/$B.md; export D=~/o; D+=p; touch $C $D",
        "F=n; F=o touch $F; (F=p); touch $F.txt",
        "F='n o'; touch $F \"$F\"",
        "rm two\\ words; touch 'n o'\"p\" $'q' \"r\\$\" é",
        "rm *.py",
        "rm .h* */c.p? [^a].py",
        "touch '*.py' *.none",
        "rm app/[id]/page.tsx",
        "rm 'app/[id]'/*",
        "mv a.{py,txt}; touch '{n,o}'",
        "cat a.py; echo 'rm a.py' \"> n\"; grep '>' a.py; sed -n p a.py; perl -Mstrict -ne print a.py",
        "cat < a.py > /dev/null 2>&1 >&2 3>&-; [[ a > b ]]; (( 1 > 2 )); command -v rm a.py",
    ],
)
def test_the_writes_found_are_the_files_that_bash_changes(command, folder):
    environment = sealed_environment(folder / "home")
    predicted, before = written(command, folder), contents(folder)
    subprocess.run(["bash", "-c", command], cwd=folder, env=environment, input=b"", capture_output=True)
    changed = {path for path, _ in before.items() ^ contents(folder).items()}
    assert set(predicted) == {str(path.relative_to(folder)) for path in changed}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("rm -rf src a.py later", ["src/", "a.py", "later/"]),
        ("rmdir src", ["src"]),
        ("mv src lib", ["src/", "lib/"]),
        ("mv src/ app", ["src/", "app/src/"]),
        ("cp -r src a.py app", ["app/src/", "app/a.py"]),
        ("cp -a src/. app", ["app/c.py"]),
        ("cp -rT src app", ["app/c.py"]),
        ("sed -i '' s/x/y/ a.py", ["a.py"]),
        ("sudo -u root rm a.py", ["a.py"]),
        (
            "git rm -r src; git mv a.py app; git rm --cached b.py; git rm -n b.py",
            ["src/", "a.py", "app/a.py"],
        ),
        ("cd src && apply_patch <<'EOF'\n*** Update File: c.py\n*** Move to: d\nEOF", ["src/c.py", "src/d"]),
        ("apply_patch <<-EOF\n\t*** Update File: a.py\n\t*** Add File: n\n\tEOF", ["a.py", "n"]),
        ("apply_patch '*** Delete File: a.py'", ["a.py"]),
    ],
)
def test_folders_and_other_programs_are_understood(command, expected, folder):
    assert written(command, folder) == expected


@pytest.mark.parametrize(
    "command",
    [
        'rm $X "$(ls)" src/$1 ${X:-b.py} ~nobody/x n{1..3} a.py',
        'cp b.py "$X"; mv a.py $X',
        'sed -i "s/$X/y/" a.py',
        "F=b.py; read F; rm $F a.py",
        "F=b.py; F=$(ls); rm $F a.py",
        'cd "$X"; rm b.py ../b.py ~/../a.py',
        'bash -c "rm $X a.py"',
        "tee >(cat) a.py",
    ],
)
def test_words_that_cannot_be_known_are_skipped(command, folder):
    assert written(command, folder) == ["a.py"]


@pytest.mark.parametrize("command", ["rm a.py; echo 'open", "rm a.py; if then (", "rm a.py; \0 \udcff"])
def test_broken_syntax_yields_what_could_be_found(command, folder):
    assert written(command, folder) == ["a.py"]


def test_symlinks_are_left_for_the_caller_to_resolve(folder):
    (folder / "link").symlink_to("app/[id]")
    found = effects("rm -r link link/page.tsx link/../n; cd link/..; rm o", str(folder), "/")
    assert found == [FileWrite(f"{folder}/{name}", removes=True) for name in ("link", "link/page.tsx")] + [
        FileWrite(f"{folder}/link/../n", tree=True, removes=True),
        FileWrite(f"{folder}/o", removes=True),
    ]


def test_a_long_chain_is_not_deep(folder):
    assert written("true && " * 3000 + "rm a.py", folder) == ["a.py"]


@pytest.mark.parametrize(
    "command",
    [
        "x" * (MAX_LENGTH + 1),
        "( " * 2000 + "rm a" + " )" * 2000,
        ")" * 50_000,
        "a|" * 50_000,
        "sudo " * 2000 + "rm a",
        "A='eval $A'; eval $A",
        "A=x; " + "A=$A$A; " * 60,
        "rm " + "{a,b}" * 60,
        "rm " + "*/../" * 40 + "none",
        "for x in 1 2 3 4 5 6; do " * 12 + "true; " + "done; " * 12,
    ],
    ids=lambda command: command[:12],
)
@pytest.mark.slow
def test_a_command_past_a_limit_says_so(command, folder):
    *_, last = effects(command, str(folder), "/")
    assert isinstance(last, LimitReached)
    assert "at most" in last.reason or "takes over" in last.reason


@pytest.mark.parametrize(
    "large",
    [
        "rm " + "{a,b}" * 60,
        "rm " + "*/../" * 40 + "none",
        "for x in a b c d; do " * 12 + ":; done" + "; done" * 11,
    ],
)
def test_a_limit_does_not_hide_the_commands_around_it(large, folder):
    found = effects(f"git reset --hard; {large}; git stash", str(folder), "/")
    assert [each.command for each in found if isinstance(each, GitEffect)] == ["git reset", "git stash"]


@pytest.mark.parametrize(
    ("command", "partial"),
    [
        ("echo > a.py; echo | tee a.py", [False]),
        ("echo >> a.py; tee -a a.py; sed -i s/x/y/ a.py", [True]),
        ("echo >> a.py; echo > a.py", [True, False]),
        ("mv a.py b.py", [True, False]),
        ("apply_patch '*** Update File: a.py\n*** Add File: b.py'", [True, False]),
    ],
)
def test_a_write_says_whether_it_keeps_what_the_file_holds(command, partial, folder):
    assert [effect.partial for effect in effects(command, str(folder), "/")] == partial


FRAGMENTS = (
    "rm mv cp ln sed git cd popd sudo bash eval for in do done stash checkout -c -i -t -C -- - a A= $A ${ $("
    " ( ) { } , [ ] * ~ / .. ' \" ` \\ ; & && | > >& < <<E <<< E \0 é"
)


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from([*FRAGMENTS.split(), "\n"]), max_size=14), st.sampled_from(["", " "]))
@pytest.mark.slow
def test_any_text_gives_absolute_paths_or_a_refusal(fragments, joint):
    for effect in effects(joint.join(fragments), "/no/such/folder", "/no/such/home"):
        if not isinstance(effect, LimitReached):
            for path in [effect.path] if isinstance(effect, FileWrite) else [effect.folder, *effect.paths]:
                assert os.path.isabs(path)
                assert "\0" not in path
