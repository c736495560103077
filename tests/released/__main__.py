"""Keeps what releases have promised. Run it with `make surface` or `make fixtures`."""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import tenfour
from tests.rig.sealed import PATH, PROJECT

from . import listing

APART = ["unshare", "--map-root-user", "--net", "--uts", "--mount"]
RECORD = "import sys; from tests.released.record import record; record(sys.argv[1])"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("what", choices=["surface", "fixtures"])
parser.add_argument(
    "--anew", action="store_true", help="Replace this version's fixtures. Only if it was never released."
)
options = parser.parse_args()

if options.what == "fixtures":
    folder = Path(__file__).with_name(tenfour.__version__)
    if folder.exists() and not options.anew:
        sys.exit(
            f"{folder} is what that release stored, and must not change. Raise the version first. "
            "Or, if it is not yet released: tests/offline .venv/bin/python -m tests.released fixtures --anew"
        )
    variables = {"PATH": os.pathsep.join([PATH, "/usr/sbin", "/sbin"])}
    subprocess.run([*APART, sys.executable, "-c", RECORD, folder], env=variables, cwd=PROJECT, check=True)

with TemporaryDirectory() as user:
    current = listing.current(Path(user))
listing.write(current | listing.listed())  # Nothing is forgotten: the list has every release's promises.
sys.exit(listing.complaint(listing.promised(), current) or None)
