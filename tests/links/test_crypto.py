"""How a channel's secret is read, judged and stretched."""

import pytest

from tenfour import Invalid
from tenfour.links import crypto

from .simulated_network import SECRET, stretched


def test_a_secret_is_the_same_however_it_was_saved():
    assert crypto.stretch_secret("#OPS", "\ufeffcafe\u0301 noir\r\n") == stretched("ops", "café noir")


def test_one_secret_gives_each_channel_its_own_key():
    assert stretched("ops", SECRET) != stretched("other", SECRET)


@pytest.mark.parametrize("secret", ["", " \n", "ops", "#OPS", "x" * 201])
def test_an_unusable_secret_is_refused(secret):
    with pytest.raises(Invalid, match="invite"):
        crypto.stretch_secret("ops", secret)


def test_a_weak_secret_draws_a_warning():
    assert all(
        crypto.weak_secret_warning("ops-room", each) for each in ("hunter2", "ab" * 20, "ops-room-secret-1")
    )


def test_a_strong_secret_draws_no_warning():
    assert not any(
        crypto.weak_secret_warning("ops-room", each) for each in (SECRET, crypto.generate_secret())
    )
