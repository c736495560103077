import json

from tenfour.hosts.opencode.headless import OpenCodeTurn
from tenfour.workers.launching import HostConversation, LaunchRequest, Permissions, Worker


def test_a_star_in_a_check_does_not_permit_other_arguments():
    worker, permissions = Worker("opencode", "opencode", [], []), Permissions(command="rm * && rm out/*")
    turn = OpenCodeTurn(LaunchRequest(worker, "", HostConversation(), permissions))
    assert json.loads(turn.variables()["OPENCODE_TENFOUR_GRANTED"])["commands"] == ["rm out/?"]
