"""Records activity for a Python connection, as a host's hooks do for their session."""

import os

from tenfour.core.activity_recorder import ActivityRecorder


def recorder_of(agent, folder=None):
    return ActivityRecorder(agent._hub, agent._caller.session_id, str(folder or os.getcwd()))


def listed(viewer, name):
    return next(each for each in viewer.who(all=True) if each.name == name)
