"""Runs the CLI as a user does."""

import json
import os
import pty
import subprocess

import numpy as np

from tests.support.server import BUNDLE

BINARY = str(BUNDLE / "bin" / "tokendraw")


class Cli:
    def __init__(self, address):
        self.address = address

    def words(self, command, *arguments):
        return [BINARY, command, f"--address={self.address}", *map(str, arguments)]

    def __call__(self, *arguments, stdin=b"", status=0):
        """Checks the exit status, and returns the result with its output as text."""
        data = stdin.encode() if isinstance(stdin, str) else stdin
        done = subprocess.run(self.words(*arguments), input=data, capture_output=True, timeout=30)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode(errors="replace")
        assert done.returncode == status, (done.stdout, done.stderr)
        return done

    def on_a_terminal(self, *arguments):
        """Standard input and error are a terminal. Returns the result and what it showed."""
        screen, terminal = pty.openpty()
        with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb") as device:
            done = subprocess.run(
                self.words(*arguments),
                stdin=device,
                stdout=subprocess.PIPE,
                stderr=device,
                text=True,
                timeout=30,
            )
            device.write(b"\n")  # so that the read has something to return
            device.flush()
            return done, shown.read(4096).decode()

    def refuses(self, *arguments, stdin=b""):
        """The message for bad input, which must print no token."""
        done = self("sample", *arguments, stdin=stdin, status=2)
        assert done.stdout == ""
        return done.stderr

    def assert_reads(self, expected, *arguments, stdin=b""):
        """The cutoff is a row's least finite logit, and the probabilities give the others."""
        reply = json.loads(self("sample", "--json", "--explain", *arguments, stdin=stdin).stdout)
        rows = np.atleast_2d(np.asarray(expected, np.float64))
        assert len(reply["details"]) == len(rows)
        for row, details in zip(rows, reply["details"], strict=True):
            kept, finite = details["kept"], np.flatnonzero(np.isfinite(row))
            assert kept["tokenIds"] == finite.tolist()
            logs = np.log(kept["probs"])
            np.testing.assert_allclose(logs - logs.min() + kept["cutoff"], row[finite], atol=1e-4)
