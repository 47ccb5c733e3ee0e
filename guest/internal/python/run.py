"""Run a script as `python3 script.py` would if it lay in the working folder.

The script is kept elsewhere, so Python would not let it import the modules
beside it. This file mends that, and then gives the script its own globals.
"""


def prepare() -> "tuple[bytes, str]":
    """Make the interpreter look as if it had been started on the script."""
    import os
    import sys

    script = sys.argv[1]
    if script == "--warm":
        # By its path, which isolated mode does not search.
        file = os.path.join(os.path.dirname(__file__), "warm.py")
        warm = sys.modules["_sandbox_warm"] = type(sys)("_sandbox_warm")
        warm.__file__ = file
        with open(file, "rb") as source:
            code = compile(source.read(), file, "exec")
        exec(code, vars(warm))
        script = warm.serve(sys.argv[2:])
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[-len(sys.argv) :] = [script]
    sys.argv[:] = [script]
    if sys.path[0] == os.path.dirname(__file__):  # Isolated mode adds no folder.
        sys.path[0] = os.getcwd()
    main = globals()
    del main["prepare"]
    main.update(__doc__=None, __file__=script, __loader__=type(main["__loader__"])("__main__", script))
    with open(script, "rb") as source:
        return source.read(), script


try:
    exec(compile(*prepare(), "exec"))
except BaseException as __error:
    # Take this frame out of the traceback, and let the interpreter report it.
    __error.__traceback__ = __error.__traceback__ and __error.__traceback__.tb_next
    getattr(__import__("sys").modules.get("_sandbox_warm"), "failures", []).append(__error)
    raise
