import pytest

from tenfour.api.envelope import PASS_ON
from tenfour.config.settings import Settings
from tenfour.core.mail import notices


@pytest.fixture
def notify(person, home):
    def notify(text, home_agent):
        (home / "config.toml").write_text(f'[home]\nagent = "{home_agent}"')
        with person._hub.write() as tx:
            notices.send_to_user(tx, Settings(home), text)

    return notify


def test_the_home_agent_is_woken_to_pass_on_each_notice_and_that_is_no_loop(notify, person, plugin):
    phone = plugin(TENFOUR_WAKE_LIMIT="1").open("phone")
    for round in range(1, 4):
        notify(f"task {round} is blocked", "@Phone")
        phone.woken(round)
        shown = phone.turn()
        assert f"task {round} is blocked" in shown
        assert PASS_ON in shown
    assert len(person.read()) == 3


def test_a_stopped_loop_reaches_the_home_agent(alice, plugin):
    host = plugin(TENFOUR_WAKE_LIMIT="1", TENFOUR_HOME_AGENT="phone")
    phone, backend = host.open("phone"), host.open("backend")
    alice.send("backend", "ping")
    backend.woken(1)
    backend.turn()
    alice.send("backend", "ping")
    phone.woken(1)
    assert "alice woke backend" in phone.turn()


def test_with_no_home_agent_or_a_wrong_one_the_user_still_gets_the_notice(notify, person):
    for home_agent in ("", person.me().name, "nobody"):
        notify("news", home_agent)
    plain, own, wrong = (message.body for message in person.read())
    assert plain == own == "news"
    assert "home.agent names nobody" in wrong
