from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenfour.errors import Invalid
from tenfour.schedules import cron


def times(expression, zone, start, count):
    time, found = datetime.fromisoformat(start).timestamp(), []
    for _ in range(count):
        time = cron.next_after(expression, zone, time)
        found.append(f"{datetime.fromtimestamp(time, ZoneInfo(zone)):%d %H:%M%z}"[:-2])
    return found


@pytest.mark.parametrize(
    ("expression", "start", "expected"),
    [
        # The clocks go forward: 02:30 does not exist.
        ("30 2 * * *", "2026-03-07T12:00-05", ["08 03:00-04", "09 02:30-04"]),
        ("0,30 2 * * *", "2026-03-07T12:00-05", ["08 03:00-04", "09 02:00-04"]),
        ("30 * * * *", "2026-03-08T01:00-05", ["08 01:30-05", "08 03:30-04"]),
        # They go back: 01:30 comes twice.
        ("30 1 * * *", "2026-10-31T12:00-04", ["01 01:30-04", "02 01:30-05"]),
        ("30 1 * * *", "2026-11-01T01:10-05", ["02 01:30-05"]),
        ("30 * * * *", "2026-11-01T01:00-04", ["01 01:30-04", "01 01:30-05", "01 02:30-05"]),
    ],
)
def test_a_fixed_time_fires_once_and_an_interval_keeps_its_pace(expression, start, expected):
    assert times(expression, "America/New_York", start, len(expected)) == expected


CHANGES = [
    ("Europe/London", "2026-03-29"),
    ("Europe/London", "2026-10-25"),
    ("America/Santiago", "2026-04-05"),
    ("America/Santiago", "2026-09-06"),  # At midnight.
    ("Australia/Lord_Howe", "2026-04-05"),
    ("Australia/Lord_Howe", "2026-10-04"),  # By half an hour.
]


@given(st.sampled_from(CHANGES), st.sampled_from([23, 0, 1, 2, 3]), st.integers(0, 59), st.integers(0, 7_000))
def test_a_daily_schedule_fires_once_each_day_however_late_it_is_noticed(change, hour, minute, lateness):
    zone, first = change[0], datetime.fromisoformat(change[1]) - timedelta(days=2)
    time = first.replace(tzinfo=ZoneInfo(zone)).timestamp() - 1
    for day in range(5):
        time = cron.next_after(f"{minute} {hour} * * *", zone, time)
        local = datetime.fromtimestamp(time, ZoneInfo(zone)).replace(tzinfo=None)
        late = local - (first + timedelta(days=day, hours=hour, minutes=minute))
        assert late == timedelta() or (day == 2 and timedelta() < late <= timedelta(hours=1))
        time += lateness


def test_expressions_and_zones_are_read_as_people_type_them():
    assert cron.expression("  30\t9 * *  Mon-FRI\r\n") == "30 9 * * mon-fri"
    assert cron.expression("@Daily") == "0 0 * * *"
    assert cron.zone(" america/new york ") == "America/New_York"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("", "five fields"),
        ("* * * * * *", "five fields"),
        ("@reboot", "five fields"),
        ("60 * * * *", "bad minute"),
        ("0 0 30 2 *", "bad day-of-month"),
        ("0 0 */20 * mon#2", "never be due"),
        ("1," * 500 + "1 * * * *", "over the limit"),
    ],
)
def test_a_bad_expression_is_named_with_its_fault(typed, cause):
    with pytest.raises(Invalid, match=cause):
        cron.expression(typed)


@pytest.mark.parametrize(
    ("typed", "hint"), [("paris", "mean Europe/Paris"), ("EST", "Region/City"), ("../x", "Region/City")]
)
def test_an_unknown_zone_gets_a_hint(typed, hint):
    with pytest.raises(Invalid, match=hint):
        cron.zone(typed)
