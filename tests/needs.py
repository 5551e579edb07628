"""Programs that some tests need. CI installs them, and there a missing one is a failure."""

import os
import shutil

import pytest


def program(name):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if found is None:
        stop = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
        stop(f"no {name}, so nothing ran on it; install Debian's {name}")
    return found
