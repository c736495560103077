"""What a name may hold, which names look alike, and where a mention ends."""
# ruff: noqa: RUF001  Look-alikes are the subject.

import getpass
import re
import unicodedata

import pytest
from hypothesis import given, strategies

from tenfour.config import names
from tenfour.errors import Invalid

NAMES = [
    *["后端", "José", "Ольга", "Οδυσσέας", "Nguyễn", "İzmir", "Straße", "col·lega", "Ɔkɔtɔ"],
    *["हिन्दी", "सर्वर-२", "தமிழ்", "বাংলা", "น้ำ", "ผู้ช่วย", "ខ្មែរ", "မြန်မာ", "བོད་ཡིག", "ᏣᎳᎩ", "አማርኛ"],
    *["مُحَمَّد", "خادم2", "שָׁלוֹם", "שרת", "백엔드", "APIサーバー担当の人", "佐々木", "𠮷田", "бэкенд-api"],
]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_may_be_in_any_living_script(name):
    composed = unicodedata.normalize("NFC", name)
    assert names.validate(unicodedata.normalize("NFD", name), "@") == composed
    assert not names.mixes_scripts(composed)
    assert names.from_text(name) == composed
    assert re.fullmatch(names.ASCII_ADDRESS, names.as_ascii(composed))


@pytest.mark.parametrize(
    "name",
    [
        *(f"ap{odd}e" for odd in "\u200b\u200c\u200d\u00ad\u034f\u2060\ufe0f\u3164\U000e0041"),  # Invisible.
        *(f"ap{odd}e" for odd in "\u200e\u202e\u2066\u061c"),  # These reorder text.
        *["ａｐｅ", "ﬁle", "𝐚𝐩𝐞", "ape²", "ｱﾋﾟ", "ſ"],  # Compatibility characters.
        *["José\u0301", "a\u0300\u0301\u0302\u0303\u0304", "ที\u0e48\u0e48", "\u0301a", "a-\u0301", "a\u05bc"],
        *[
            "后 端",
            "后\u3000端",
            "后端＠box",
            "后端。",
            "é/x",
            "-é",
            "é\n1",
            "🙂",
            "\udcff",
            "é" * 65,
            "𠮷" * 49,
        ],
    ],
)
def test_what_could_hide_in_a_name_is_refused(name):
    with pytest.raises(Invalid, match="not a valid name"):
        names.validate(name, "@", subagent=True)


def test_the_error_names_a_character_that_cannot_be_seen():
    with pytest.raises(Invalid, match=r"U\+200B ZERO WIDTH SPACE"):
        names.validate("ap\u200be", "@")


@pytest.mark.parametrize(
    ("name", "other"),
    [
        *[("аре", "ape"), ("аpe", "ape"), ("АРЕ", "ape"), ("вот", "bot"), ("Нага", "hara"), ("ΚΑΤΟ", "kato")],
        *[("οk", "ok"), ("alıce", "alice"), ("ali\u0307ce", "alice"), ("Josė1", "Josėl"), ("カ", "力")],
        *[
            ("leadノ1", "lead/1"),
            ("אב1", "1אב"),
            ("סו", "lo"),
            ("ท\u0e35\u0e48", "ท\u0e48\u0e35"),
            ("น้ำ", "น้\u0e4d\u0e32"),
        ],
    ],
)
def test_these_look_alike(name, other):
    assert (names.lookalike(name, [other]), names.lookalike(other, [name])) == (other, name)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("José", "Jose"),
        ("José", "JOSÉ"),
        ("后端", "前端"),
        ("किम", "कीम"),
        ("אב", "בא"),
        ("rn", "m"),
        ("l0", "1O"),
    ],
)
def test_these_do_not_look_alike(name, other):
    assert names.lookalike(name, [other]) is None


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("tenfоur", "tenfour"),
        ("flоw.x", "flow."),
        ("һеге", "here"),
        ("hеre.shop", "here."),
        ("pеrson", "person"),
    ],
)
def test_nothing_may_look_like_a_reserved_word(name, word):
    with pytest.raises(Invalid, match=f"looks like '{word}'"):
        names.validate(name, "@")


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("请@后端看一下", {"后端"}),
        ("@后端组，@bob。", {"后端组", "bob"}),
        ("「＠后端」と@bobさん", {"后端", "bob"}),
        ("@后端API挂了", {"后端"}),
        ("@백엔드님", {"백엔드"}),
        ("ถาม@น้ำหน่อย", {"น้ำ"}),
        ("¿@JOSE\u0301? @राम।", {"josé", "राम"}),
        ("@bob... @bob/1 @后端@box吗", {"bob", "后端@box"}),
        ("@josée @bobé @रामू @bob.x @bob/1 @bob@far @后端-2 é@bob @@bob", set()),
    ],
)
def test_a_mention_ends_where_a_reader_would_end_it(text, found):
    known = {"后端", "后端组", "后端@box", "bob", "josé", "राम", "백엔드", "น้ำ"}
    assert names.mentioned(text, known) == found


@pytest.mark.parametrize(("login", "name"), [("josé", "josé"), ("CORP\\张三", "CORP-张三"), ("🙂", "person")])
def test_the_users_first_name_is_their_login_in_its_own_script(monkeypatch, login, name):
    monkeypatch.setattr(getpass, "getuser", lambda: login)
    assert names.login_name() == name


@given(strategies.text())
def test_any_text_gives_a_valid_name_or_none(text):
    if name := names.from_text(text):
        assert names.validate(name, "") == name
        assert re.fullmatch(names.ASCII_ADDRESS, names.as_ascii(name))
