"""Each place that gives the version agrees with the package."""

import json
import re
from pathlib import Path

from ruamel.yaml import YAML

import tenfour
from tenfour.store import migrate
from tests.rig.sealed import PROJECT

from . import listing

RELEASE = tenfour.__version__.partition(".dev")[0]
MANIFESTS = {"package.json", "manifest.json", "plugin.json", "plugin.yaml"}


def test_each_manifest_has_the_version_of_the_package():
    files = [*Path(tenfour.__file__).parent.rglob("*"), PROJECT / "clients/typescript/package.json"]
    versions = {}
    for file in (each for each in files if each.name in MANIFESTS):
        read = json.loads if file.suffix == ".json" else YAML().load
        versions[f"{file.parent.name}/{file.name}"] = read(file.read_text(encoding="utf-8")).get("version")
    assert {"typescript/package.json", "plugin/plugin.yaml", "dashboard/manifest.json"} <= set(versions)
    assert versions == dict.fromkeys(versions, RELEASE)


def test_the_changelog_begins_with_this_version():
    headings = re.findall(r"(?m)^## (\S+)", listing.CHANGELOG.read_text(encoding="utf-8"))
    assert headings[0] == tenfour.__version__ or ".dev" in tenfour.__version__


def test_the_migrations_are_numbered_with_no_gap():
    # A store counts the migrations that it has had, so it would never get one that later filled a gap.
    numbers = [int(file.name.partition("_")[0]) for file in migrate.MIGRATIONS]
    assert numbers == list(range(1, len(numbers) + 1))
