import os
import socket
import subprocess
import sys

import pytest

PROGRAM = """
import sys
from jaxmt.runtime import hosts
from jaxmt.runtime.errors import InputError
from jaxmt.runtime.notices import Notice, NoticeKind

hosts.join(sys.argv[1], 2, int(sys.argv[2]))
record = Notice(NoticeKind.OUTDATED, f"from process {hosts.rank()}")
assert hosts.on_first(lambda: (record, None)) == (Notice(record.kind, "from process 0"), None)
for kind in InputError, OSError:
    def fail():
        raise kind("no good")
    try:
        hosts.on_first(fail)
    except kind as error:
        print(kind.__name__, error, file=sys.stderr)
"""


@pytest.mark.slow
def test_every_process_gets_the_first_ones_record_or_error():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = {
        "env": os.environ | {"JAX_PLATFORMS": "cpu"},
        "stderr": subprocess.PIPE,
        "text": True,
    }
    command = sys.executable, "-c", PROGRAM, address
    processes = [subprocess.Popen([*command, rank], **options) for rank in "01"]
    try:
        for process in processes:
            errors = process.communicate(timeout=120)[1]
            assert process.returncode == 0 and "InputError no good\nOSError no good\n" in errors
    finally:
        for process in processes:
            process.kill()
