"""Where the command starts. It imports nothing of ours until Ctrl-C can be caught."""

import gc

# Importing torch or matplotlib makes a million objects, and at the default of 700 the collector scans them many times.
OBJECTS_PER_COLLECTION = 20_000


def main() -> int:
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        from evidencesens import cli

        return cli.main()
    except KeyboardInterrupt:
        return 130  # A shell gives this status for Ctrl-C.
    finally:
        gc.freeze()  # The process is ending, so a last scan would gain nothing.


if __name__ == "__main__":
    raise SystemExit(main())
