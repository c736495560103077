"""The `tenfour` command."""

import gc


def main() -> int:
    # What is imported stays to the end, so collections, the one at exit too, need never go through it.
    gc.disable()
    try:
        from tenfour.config.environment import drop_host_paths

        drop_host_paths()  # Before any library is imported.
        from tenfour.cli.main import main
    except Exception:
        from tenfour.config import log_file

        log_file.start("command")  # Nobody reads the standard error of a helper process.
        raise

    gc.freeze()
    gc.enable()
    return main()


if __name__ == "__main__":
    raise SystemExit(main())
