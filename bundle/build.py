"""Installs conda-forge's Python and Tenfour in a folder that can be moved, and packs it into `dist/`."""

import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import tenfour
from bundle import packing

PROJECT = Path(__file__).resolve().parents[1]
TARGET = PROJECT / "dist" / f"tenfour-{tenfour.__version__}-linux-{platform.machine()}"
PYTHON = "3.13"
LIBRARY = f"lib/python{PYTHON}"
PACKAGES = f"{LIBRARY}/site-packages"
EXTRAS = "nats,otel"  # The wheel of libtorrent, for `dht`, lacks the licence that would have to go with it.
GLIBC_MINOR = 28
TEMPORARY_PREFIX = "tenfour-build-"

# These come with Python, and Tenfour does not use them.
UNUSED_PACKAGES = re.compile(
    "_openmp_mutex|ca-certificates|ld_impl_.*|libgcc|libgomp|libpython|ncurses|pip|readline|tk|tzdata|zstd"
)
UNUSED_FILES = (
    *("conda-meta", "etc", "include", "share", "ssl", "*-conda-linux-gnu"),
    *("lib/*.a", "lib/cmake", "lib/pkgconfig"),
    *(f"{LIBRARY}/{name}" for name in ("config-*", "ensurepip", "idlelib", "tkinter", "turtle*", "*.orig")),
    *(f"{LIBRARY}/lib-dynload/{name}*" for name in ("_curses", "_test", "_tkinter", "readline")),
    f"{PACKAGES}/_manylinux.py",
    f"{PACKAGES}/conda-site.pth",
    f"{PACKAGES}/*.dist-info/direct_url.json",
    "**/__pycache__",
)
TRUST_THE_SYSTEM = """
from _system_certificates import set_default_verify_paths as _set_default_verify_paths
SSLContext.set_default_verify_paths = _set_default_verify_paths
"""


def main() -> None:
    if sys.platform != "linux" or not shutil.which("micromamba"):
        sys.exit("The bundle is built on Linux, with micromamba, which fetches its Python.")
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX) as temporary:
        folder = Path(temporary, "bundle").resolve()
        _install(folder)
        _remove_unused(folder)
        _adapt_python(folder)
        _compile(folder)
        TARGET.parent.mkdir(exist_ok=True)
        packing.pack(
            folder,
            TARGET,
            version=tenfour.__version__,
            built_at=datetime.now(UTC),
            glibc=f"2.{GLIBC_MINOR}",
        )
    print(f"Built {TARGET.relative_to(PROJECT)} ({TARGET.stat().st_size / 1e6:.0f} MB).")


def _install(folder: Path) -> None:
    # The prefix is written into binaries. With /usr, Python reads the system's time zones, and nothing is
    # looked for in a folder that another user could create.
    create = ["micromamba", "create", "--quiet", "--yes", "--always-copy", "--no-pyc"]
    create += ["--prefix", str(folder), "--relocate-prefix", "/usr"]
    create += ["--override-channels", "--channel", "conda-forge", f"python={PYTHON}", "pip"]
    subprocess.run(create, check=True)
    # In a virtual environment, Python ignores what the user has installed with `pip install --user`.
    (folder / "pyvenv.cfg").write_text("include-system-site-packages = false\n")
    # By this module (PEP 600), pip chooses wheels for the oldest system that is supported, not for this one.
    (folder / PACKAGES / "_manylinux.py").write_text(
        f"def manylinux_compatible(major, minor, machine): return minor <= {GLIBC_MINOR}\n"
    )
    install = [str(folder / "bin/python3"), "-I", "-m", "pip", "install", "--quiet", "--no-compile"]
    install += ["--disable-pip-version-check", "--root-user-action=ignore", "--no-warn-script-location"]
    # What is compiled here may not run elsewhere. nkeys has no wheel, but is plain Python.
    install += ["--only-binary=:all:", "--no-binary=nkeys"]
    install += ["--constraint", "requirements-dev.txt", f".[{EXTRAS}]"]
    subprocess.run(install, cwd=PROJECT, check=True)


def _remove_unused(folder: Path) -> None:
    """Delete what is not needed, and copy the licence of each conda package that stays."""
    licences = folder / "licenses"
    licences.mkdir()
    shutil.copy(PROJECT / "LICENSE", licences / "tenfour")
    index = [f"The licence of each Python package is in its .dist-info folder, in {PACKAGES}.", ""]
    for record in sorted(folder.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if UNUSED_PACKAGES.fullmatch(package["name"]):
            for name in package["files"]:
                (folder / name).unlink(missing_ok=True)
            continue
        index.append(f"{package['name']} {package['version']}: {package['license']}")
        texts = Path(package["extracted_package_dir"], "info/licenses")
        if texts.is_dir():  # SQLite, which is in the public domain, has none.
            shutil.copytree(texts, licences / package["name"])
    (licences / "README").write_text("\n".join(index) + "\n")

    (folder / "bin/python3").resolve().replace(folder / "python3")
    for pattern in ("bin/*", *UNUSED_FILES):
        for path in list(folder.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    (folder / "python3").replace(folder / "bin/python3")
    subprocess.run(["find", folder, "-type", "d", "-empty", "-delete"], check=True)


def _adapt_python(folder: Path) -> None:
    shutil.copy(PROJECT / "bundle/system_certificates.py", folder / LIBRARY / "_system_certificates.py")
    with open(folder / LIBRARY / "ssl.py", "a") as module:
        module.write(TRUST_THE_SYSTEM)


def _compile(folder: Path) -> None:
    """Compile each module, in a form that holds neither this folder's path nor the files' times."""
    command = [str(folder / "bin/python3"), "-I", "-B", "-m", "compileall", "-q", "-f", "-s", str(folder)]
    subprocess.run([*command, "--invalidation-mode", "unchecked-hash", folder / LIBRARY], check=True)


if __name__ == "__main__":
    main()
