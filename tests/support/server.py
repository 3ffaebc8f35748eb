"""Runs the real server on loopback for a test."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.support.ports import free_port

ROOT = Path(__file__).resolve().parents[2]
BUNDLE = Path(os.environ.get("TOKENDRAW_BUNDLE", ROOT / "out" / "test-bundle"))


class Server:
    """A context manager. After kill(), start() brings it back on the same addresses."""

    def __init__(self, *flags: str, backend: str = "cpu", binary: str = "tokendraw-server") -> None:
        self.address = f"127.0.0.1:{free_port()}"
        self.metrics_address = f"127.0.0.1:{free_port()}"
        self._folder = tempfile.TemporaryDirectory(prefix="tokendraw-")
        self.folder = Path(self._folder.name)
        self._command = [
            str(BUNDLE / "bin" / binary),
            f"--listen={self.address}",
            f"--metrics_listen={self.metrics_address}",
            f"--backend={backend}",
            *(flag.replace("{folder}", str(self.folder)) for flag in flags),
        ]

    def start(self) -> None:
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if self.metric("tokendraw_ready") == 1:
                    return
            except OSError:
                pass
            time.sleep(0.02)
        self.kill()
        raise RuntimeError(f"the server did not become ready:\n{self.log()}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the series of that name which have these labels."""
        with urllib.request.urlopen(f"http://{self.metrics_address}/metrics", timeout=10) as page:
            families = text_string_to_metric_families(page.read().decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def __enter__(self) -> Server:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._folder.cleanup()
