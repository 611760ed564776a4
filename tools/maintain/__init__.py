"""The parts of tools/series.py, tools/prove.py and tools/catalogue.py."""

import sys
from pathlib import Path


REPOSITORY = Path(__file__).resolve().parents[2]
# The tools work on this checkout's series, whichever one is installed. Python's
# start-up has imported the installed package for its hook, so forget that one.
sys.path.insert(0, str(REPOSITORY))
for _name in [name for name in sys.modules if name.split(".")[0] == "torch_patches"]:
    del sys.modules[_name]
