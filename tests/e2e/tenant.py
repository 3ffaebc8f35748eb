"""A client in a process of its own, which a test can kill or run as another user.

It leases a buffer and prints the status. If that is OK, it makes one call and waits to be killed.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import time

from tests.e2e import cuda_driver
from tests.e2e.buffers import BUFFERS
from tests.e2e.wire import TIMEOUT, Connection, StepError
from tests.e2e.work import heavy_work
from tests.python.support import lease_socket
from tests.support.server import ROOT


@contextlib.contextmanager
def tenant(server, transport, *flags):
    """Yields the process, once it has its answer, and that answer."""
    command = [sys.executable, "-m", __name__, server.address, lease_socket(server), transport]
    path = os.pathsep.join([str(ROOT), str(ROOT / "client/python/src")])
    environment = os.environ | {"PYTHONPATH": path}
    with subprocess.Popen([*command, *flags], env=environment, stdout=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().decode().strip()
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser()
    for name in ("address", "socket", "transport"):
        parser.add_argument(name)
    parser.add_argument("--user", type=int, default=os.geteuid())
    parser.add_argument("--outputs", type=int, default=1)
    parser.add_argument("--hold_event", action="store_true")
    flags = parser.parse_args()
    request = heavy_work(flags.outputs).request

    own_user = os.geteuid()
    os.seteuid(flags.user)
    try:
        buffer = BUFFERS[flags.transport](flags.socket)
    except StepError as error:
        print(error.code().name, error.details())
        return
    os.seteuid(own_user)
    print("OK", flush=True)
    request = buffer.place(request)
    if flags.hold_event:
        cuda_driver.hold_stream(TIMEOUT)
        buffer.event.record()
    with Connection(flags.address) as connection:
        connection.sample(request)
        time.sleep(TIMEOUT)


if __name__ == "__main__":
    main()
