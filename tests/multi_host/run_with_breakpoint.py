"""Runs `python -m ARGUMENTS`, and pauses an upload when the test requests it.

The test and this process communicate through files in the working directory:

    breakpoint      a regular expression; the first upload whose path matches it pauses
    paused          created by that upload, which continues when the test deletes it
    errors          one line for each storage request that failed
"""

import contextlib
import re
import runpy
import sys
import time
from pathlib import Path

from spanwise.core import Location
from spanwise.core.fs import retry


def pause_and_upload(location, open_content, upload=Location._upload_content):
    with contextlib.suppress(FileNotFoundError):
        if re.search(Path("breakpoint").read_text(), location.path):
            Path("breakpoint").rename("paused")
            while Path("paused").exists():
                time.sleep(0.05)
    upload(location, open_content)


def log_and_classify(error, is_transient=retry._is_transient):
    with open("errors", "a") as file:
        print(repr(error), file=file)
    return is_transient(error)


if __name__ == "__main__":
    Location._upload_content, retry._is_transient = pause_and_upload, log_and_classify
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
