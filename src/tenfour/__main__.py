"""The `tenfour` command."""

import gc


def main() -> int:
    # What is imported stays to the end, so collections, the one at exit too, need never go through it.
    gc.disable()
    from tenfour.cli.main import main

    gc.freeze()
    gc.enable()
    return main()


if __name__ == "__main__":
    raise SystemExit(main())
