import subprocess

from tests.support.server import BUNDLE

BINARY = BUNDLE / "bin/tokendraw-server"
FREE_PORTS = ("--listen=127.0.0.1:0", "--metrics_listen=127.0.0.1:0")


def exit_of(*flags):
    """Runs a server that is expected not to stay up."""
    done = subprocess.run([BINARY, *FREE_PORTS, *flags], capture_output=True, text=True, timeout=5)
    return done.returncode, done.stdout + done.stderr
