"""What the guest starts Python on. Its arguments are a script, or --serve and the packages of a fork server."""

import sys


def prepare() -> None:
    """Find out what to run, and leave no trace of the guest's own modules."""
    here = __file__.rpartition("/")[0]
    if sys.path[0] in ("", here):  # Isolated mode adds neither.
        del sys.path[0]
    sys.path.insert(0, here)
    import launch

    if sys.argv[1] == "--serve":
        import recorder

        sys.modules.pop("linecache", None)  # -c has imported it.
        recorder.record()
        import server

    del sys.path[0]
    sys.path_importer_cache.pop(here, None)
    for name in ("launch", "imports", "recorder", "server", "leave", "rehearse"):
        sys.modules.pop(name, None)
    if sys.argv[1] == "--serve":
        launch.schedule(server.serve(sys.argv[2:]))
    else:
        launch.schedule(launch.load("run", [*getattr(sys, "orig_argv", sys.argv)[:-2], sys.argv[1]], -1))


prepare()
raise KeyboardInterrupt  # launch.schedule says why.
