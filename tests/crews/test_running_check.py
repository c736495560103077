"""What a check has printed can be seen before it ends."""

import json

from tenfour.flows.runs import running_commands
from tests.rig.waiting import eventually

from .helpers import task


def test_its_output_has_no_part_of_a_secret_and_goes_with_its_process(run, shop, workers, person, user):
    workers.will("a", "touch a; echo done")
    (user / "printed").write_text("key a-secret-of-this-run, and a-secret-of")
    steps = [task("a", "a", check=f"test -e a; cat {user}/printed; sleep 600")]
    (user / "plan.json").write_text(json.dumps({"name": "test", "version": "1.0.0", "steps": steps}))
    driver = run.start("run", str(user / "plan.json"), SHOP_TOKEN="a-secret-of-this-run")
    [started] = eventually(person.replay_list)

    def output():
        with person._hub.read() as tx:
            running = running_commands.find(tx, started.id, "a")
        return running and running.output

    assert eventually(output) == "key [secret SHOP_TOKEN], and"
    driver.kill()
    eventually(lambda: output() is None)
