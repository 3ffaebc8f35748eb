"""The README's program is the example file, and prints the text that the README shows."""

import re
import subprocess
import sys

from tests.support.server import ROOT, Server


def test_the_program_generates_the_text_through_the_server(client_on_child_path):
    readme = (ROOT / "README.md").read_text()
    program, shown = re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", readme, re.S).groups()
    _docstring, code = (ROOT / "client/examples/generate.py").read_text().split("\n\n", 1)
    assert program == code
    with Server() as server:
        command = [sys.executable, "-c", program.replace("localhost:50051", server.address)]
        printed = subprocess.check_output(command, text=True, timeout=240)
        assert server.metric("tokendraw_calls_total", code="OK") == 20
    assert printed == shown
