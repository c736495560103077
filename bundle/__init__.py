"""Builds the bundle: one file for Linux that holds Tenfour and a Python. `make bundle` runs this.

The file is `header.sh`, followed by an archive. `build.py` makes the folder that goes into the archive, and
`packing.py` joins the two.
"""
