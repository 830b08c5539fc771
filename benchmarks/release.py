"""Release 0.1.0 from this repository's history, importable beside today's package."""

import importlib
import subprocess
import sys
from functools import cache
from types import ModuleType

from benchmarks.results import RESULTS

COMMIT = "38e64fb"
NAME = "captum_mip_0_1_0"


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=RESULTS.parent.parent, text=True)


@cache
def package() -> ModuleType:
    for name in _git("ls-tree", "-r", "--name-only", COMMIT, "captum_mip").split():
        path = RESULTS / name.replace("captum_mip", NAME)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_git("show", f"{COMMIT}:{name}").replace("captum_mip", NAME))
    sys.path.append(str(RESULTS))
    return importlib.import_module(NAME)
