"""Runs `tenfour demo`, and prints its first scenes as an animated SVG. Run it with `make recording`."""

import re
import subprocess
import sys
import textwrap
from html import escape

COLUMNS = 100
FIRST_LINE_LEFT_OUT = "# A task for a channel"
LINE_HEIGHT = 20
MARGIN = 16
CHARACTER_WIDTH = 8.5
# The seconds that pass before a line of each kind appears. The demo itself is too quick to read.
PAUSES = {"comment": 1.2, "command": 0.9, "output": 0.25}
STYLE = """
text { font: 14px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; white-space: pre; }
.comment { fill: #8b949e; } .command { fill: #7ee787; } .output { fill: #e6edf3; }
@media (prefers-reduced-motion: no-preference) { text { animation: appear 0.1s backwards; } }
@keyframes appear { from { opacity: 0; } }
"""


def scenes(demo_output):
    """Return each line of the first scenes, with its kind."""
    lines = demo_output[: demo_output.index(FIRST_LINE_LEFT_OUT)].strip().splitlines()
    return [(line, kind_of(line)) for line in lines]


def kind_of(line):
    if line.startswith("#"):
        return "comment"
    return "command" if re.match(r"\w+\$ ", line) else "output"


def svg(lines):
    rows, seconds = [], -PAUSES["comment"]
    for line, kind in lines:
        seconds += PAUSES[kind]
        for part in textwrap.wrap(line, COLUMNS) or [""]:
            place = f'x="{MARGIN}" y="{MARGIN + 14 + len(rows) * LINE_HEIGHT}"'
            delay = f'style="animation-delay: {seconds:.2f}s"'
            rows.append(f'<text class="{kind}" {place} {delay}>{escape(part)}</text>')
    width, height = round(COLUMNS * CHARACTER_WIDTH) + 2 * MARGIN, len(rows) * LINE_HEIGHT + 2 * MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}">',
            f"<style>{STYLE}</style>",
            '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>',
            *rows,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(svg(scenes(subprocess.check_output([sys.executable, "-m", "tenfour", "demo"], encoding="utf-8"))))
