"""Writes `config/unicode_names.json` from the data of UTS 39, as ICU holds it.

Run it in a Python that has PyICU: `pip install pyicu-wheels`, then `python tests/generate_unicode_names.py`.
"""

import json
import unicodedata
from pathlib import Path

import icu

TARGET = Path(__file__).parents[1] / "src/tenfour/config/unicode_names.json"

# The letters, marks and digits of living scripts. UTS 39 calls those of smaller languages uncommon or of
# limited use, and names may have them too. Python 3.11 cannot normalize what is newer than Unicode 14.
ALLOWED = r"""[[
    [:Identifier_Type=Recommended:] [:Identifier_Type=Uncommon_Use:]
    [[:Identifier_Type=Limited_Use:] - [:Identifier_Type=Technical:]]
] & [[:L:] [:Mn:] [:Mc:] [:Nd:] \u3007] & [:XID_Continue:] & [:Age=14.0:]
  - [:Identifier_Type=Obsolete:] - [:Identifier_Type=Exclusion:] - [:Default_Ignorable_Code_Point:]
]"""
# Besides Tenfour's own, this is the punctuation inside Catalan, Hebrew, Tibetan and Japanese words.
PUNCTUATION = "._-\u00b7\u05f3\u05f4\u0f0b\u30fb"
# UTS 39 restricts these as compatibility characters, but Thai and Lao keyboards type them.
TYPED_WHOLE = "\u0e33\u0eb3\u0edc\u0edd"
# UTS 39, section 5.1: the writing systems that use several scripts.
SYSTEMS = {
    "Hani": {"Hanb", "Jpan", "Kore"},
    "Hira": {"Jpan"},
    "Kana": {"Jpan"},
    "Hang": {"Kore"},
    "Bopo": {"Hanb"},
}


def scripts_of(character):
    """Return the scripts that use a character, or nothing if any may."""
    found = {icu.Script(code).getShortName() for code in icu.Script.getScriptExtensions(character)}
    if found & {"Zyyy", "Zinh"}:
        return ""
    return " ".join(sorted(found.union(*(SYSTEMS.get(each, ()) for each in found))))


def ranges(characters):
    found = []
    for character in characters:
        code, scripts = ord(character), scripts_of(character)
        if found and found[-1][1:] == [code - 1, scripts]:
            found[-1][1] = code
        else:
            found.append([code, code, scripts])
    return found


def prototypes(characters):
    """Map each character that can be in a name's decomposition, in any case, to what it looks like."""
    checker, text = icu.SpoofChecker(), " ".join(characters)
    parts = set(unicodedata.normalize("NFD", text + text.upper() + text.lower() + text.casefold()))
    skeletons = {part: checker.getSkeleton(0, unicodedata.normalize("NFKD", part)) for part in sorted(parts)}
    return {part: skeleton for part, skeleton in skeletons.items() if skeleton != part}


def main():
    characters = sorted({*icu.UnicodeSet(ALLOWED), *PUNCTUATION, *TYPED_WHOLE})
    data = {
        "source": f"Unicode {icu.UNICODE_VERSION}, by tests/generate_unicode_names.py",
        "license": "Copyright Unicode, Inc. Unicode License v3: https://www.unicode.org/license.txt",
        "ranges": ranges(characters),
        "prototypes": prototypes(characters),
    }
    TARGET.write_text(json.dumps(data, separators=(",", ":")) + "\n", "ascii")


if __name__ == "__main__":
    main()
