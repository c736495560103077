"""A resident and a schedule can have names in any script."""

import pytest

from .test_schedules import NEVER_SOON, latest

pytestmark = pytest.mark.slow


def test_a_schedule_asks_a_resident(run, workers, person):
    workers.says("后端", "四成")
    run("agent", "add", "后端", "--host", "script", "--role", "数据库")
    run("schedule", "add", "Отчёт", NEVER_SOON, "ask", "后端", "多满")
    run("schedule", "run", "ОТЧЁТ")
    assert latest(person, "отчёт").state == "completed"
    assert "后端 answered: 四成" in run("schedule", "show", "отчёт").stdout
    run("agent", "remove", "后端")
