"""A program written against a release keeps working, or the changelog says how to upgrade it."""

import pytest

import tenfour

from . import listing, releases, surface


def test_the_public_surface_is_the_one_that_was_promised(user):
    if complaint := listing.complaint(listing.promised(), listing.current(user)):
        pytest.fail(complaint, pytrace=False)


def test_this_version_has_its_fixtures():
    kept = [folder.name for folder in releases.FOLDERS]
    assert tenfour.__version__ in kept or ".dev" in tenfour.__version__, "Run `make fixtures`."


def release(paths: list[str] | None = None, *, force: bool = False) -> None: ...
def renamed(files: list[str] | None = None, *, force: bool = False) -> None: ...
def by_name_only(*, paths: list[str] | None = None, force: bool = False) -> None: ...
def with_another_default(paths: list[str] | None = None, *, force: bool = True) -> None: ...
def needing_more(paths: list[str] | None = None, *, force: bool = False, why: str) -> None: ...
def with_another_result(paths: list[str] | None = None, *, force: bool = False) -> tenfour.Sent: ...
def offering_more(paths: list[str] | None = None, *, force: bool = False, why: str = "") -> None: ...


def complaint_of(later):
    return listing.complaint(*(set(surface.function("release", each)) for each in (release, later)))


@pytest.mark.parametrize(
    "later", [renamed, by_name_only, with_another_default, needing_more, with_another_result]
)
def test_a_change_that_would_break_a_program_is_told_from_an_addition(later):
    assert complaint_of(later).startswith("Programs rely on these")
    assert complaint_of(offering_more).endswith("`make surface`.\n  release takes why: str = ''")
    assert "Programs rely" not in complaint_of(offering_more)


@pytest.mark.parametrize(
    ("changelog", "is_excused"),
    [
        ("### Upgrading\n\n- **`paths` is `files`.** Pass `files=` to `release`.\n", True),
        ("### Upgrading\n\n- **`paths` is `files`.**\n- **Another.** Do this.\n", False),
        ("### Upgrading\n\n### Fixed\n\n- **`paths` is `files`.** It reads better.\n", False),
    ],
    ids=["with its step", "with only a title", "under another heading"],
)
def test_a_public_name_may_change_only_with_an_upgrade_step(changelog, is_excused):
    before, after = (set(surface.function("release", each)) for each in (release, renamed))
    promised = before - listing.excused({"`paths` is `files`.": before - after}, changelog)
    assert ("Programs rely" not in listing.complaint(promised, after)) == is_excused
