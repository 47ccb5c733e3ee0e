"""What the guest starts a context on. The work is in _cell_loop, which a fork server has loaded already."""

import os
import sys

path = sys.path[:]
sys.path[:] = [folder for folder in path if folder != os.getcwd()]  # No file there may stand in for a module.
try:
    import _cell_loop
except ImportError:
    sys.path.append(os.path.dirname(__file__))
    import _cell_loop
sys.path[:] = path

_cell_loop.serve()
