"""The steps of TestE2B, through our Python client."""

import sys
import time

from llm_sandbox import Sandbox

notebook = None
for count, line in enumerate(sys.stdin, 1):
    step, sandbox = line.strip(), None
    if step != "create":
        notebook = notebook or Sandbox(profile="full")
    began = time.perf_counter()
    if step == "create":
        sandbox = Sandbox(profile="full", default_user="user")
        assert sandbox.exec(f"echo {count}").stdout == f"{count}\n"
    elif step == "cell":
        assert notebook.run(f"print({count} + 1)", context="main").stdout == f"{count + 1}\n"
    else:
        frame = notebook.run(f"import pandas; pandas.DataFrame({{'n': range({count}, {count} + 20)}})", context="main")
        assert f"<td>{count}</td>" in frame.results[0].html
    took = time.perf_counter() - began
    if sandbox:
        sandbox.close()
    print(took * 1000, flush=True)
