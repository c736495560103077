"""Tests of the manual. Each page's examples run in order, as one shell session in a sealed home.

- An `sh`, `python` or `ts` block is run. A shell line must succeed, unless its comment starts with `exits 3`
  or the like. A `text` block is sample output, and is left alone.
- A `yaml`, `toml` or `conf` block is loaded as a flow, as settings, or as a NATS server's configuration.
- A block whose first line is a comment such as `# text.py` is saved in that file, for the later examples.
- `RUN`, `ID`, `TICKET` or `CODE` in a shell line stands for the last one that was printed.
- `<!-- first: COMMANDS -->` runs those before the block, to change machine or to wait as a reader would.
- `<!-- not run: REASON -->` only parses the block's `tenfour` commands. Keep these few.

`test_pages` checks each link, and each command and source file that the text names.
"""
