"""What commands call things."""

from tests.rig import repositories


def test_who_marks_the_users_row_and_no_other(run, alice):
    rows = run("who").stdout.splitlines()
    assert [row.split("  ")[0] for row in sorted(rows[1:])] == ["alice", "owner (the user)"]
    assert {each.name: each.is_user for each in alice.who()} == {"alice": False, "owner": True}


def test_status_counts_in_the_singular_and_the_plural(run, alice, bob):
    for _ in range(3):
        alice.send("bob", "hello")
    alice.ask("bob", "why?", wait=False)
    assert "Messages: 3 messages, 1 request\n" in run("status").stdout


def test_history_calls_a_boards_task_a_task(run, shop, connect):
    alice = connect("alice")
    connect("bob")
    task, asked = alice.task_add("Write the docs"), alice.ask("#here", "Who has time?", wait=False)
    printed = run("history", "#here", cwd=shop).stdout
    assert f"(task {task.id})" in printed
    assert f"(request {asked.id})" in printed


def test_removing_trust_in_a_worktree_names_the_repositorys_file(run, shop, user):
    repositories.commit(shop, {".tenfour/config.toml": '[project]\ncheck = "true"\n'})
    tree = repositories.worktree(shop, user / "tree")
    assert run.json("trust", "--remove", cwd=tree)["file"] == str(shop / ".tenfour" / "config.toml")


def test_a_landing_that_is_refused_gives_its_branch_and_target(run, shop, user):
    tree = repositories.worktree(shop, user / "tree")
    repositories.write(tree, {"README.md": "changed\n"})
    refusal = run.json("land", cwd=tree, status=3)
    branches = [repositories.git(each, "branch", "--show-current") for each in (tree, shop)]
    assert [refusal["state"], refusal["branch"], refusal["onto"]] == ["uncommitted", *branches]
