import pytest

from tenfour.workers.launching import HostConversation, LaunchRequest, Worker
from tenfour.workers.worker_process import HeadlessTurn


@pytest.mark.parametrize(
    ("problem", "is_denied"),
    [
        ("HTTP 401: bad key", True),
        ('403: {"message": "no"}', True),
        ("exceeded retry limit, last status: 429 Too Many Requests", True),
        ("Error code: 402", True),
        ("You exceeded your current quota", True),
        ("Not logged in", True),
        ('File "billing/quota.py", line 401, in login', False),
        ("HTTP 500: try again", False),
    ],
)
def test_only_a_refused_key_or_a_spent_quota_rules_out_another_try(problem, is_denied):
    turn = HeadlessTurn(LaunchRequest(Worker("mine", None, ["mine"], []), "", HostConversation()))
    turn.finish(1, problem)
    assert turn.outcome.is_denied is is_denied
