"""Where the command starts. It imports nothing until Ctrl-C can be caught."""


def main() -> int:
    try:
        from evidencesens import cli

        return cli.main()
    except KeyboardInterrupt:
        return 130  # A shell gives this status for Ctrl-C.


if __name__ == "__main__":
    raise SystemExit(main())
