"""Every pod has the memory that its arguments call for, on a node that can run the image."""

import pytest

from tests.deploy.manifests import chart_pod, example_pod, server_container
from tests.e2e.wire import MIB
from tests.stress.memory import allowed_growth

IDLE_MIB = {"cpu": 64, "cuda": 1024}
LIMITS = ("workers", "max_pending_bytes", "max_request_bytes", "max_reply_bytes")
PODS = {
    "chart": chart_pod,
    "cpu chart": lambda: chart_pod("--set=backend=cpu,nodeSelector.pool=sampling"),
    "larger chart": lambda: chart_pod("--set=server.workers=16,server.maxPendingMiB=4096"),
    "gpu sidecar": lambda: example_pod("gpu-dra"),
    "cpu sidecar": lambda: example_pod("cpu-shared-memory"),
}


def mebibytes(quantity):
    return int(quantity[:-2]) * {"Mi": 1, "Gi": 1024}[quantity[-2:]]


@pytest.mark.parametrize("name", PODS)
def test_a_pod_fits_its_bound_and_selects_x86_64(name):
    pod = PODS[name]()
    container = server_container(pod)
    flags = dict(argument[2:].split("=", 1) for argument in container["args"])
    bound = allowed_growth(slot_bytes=40 * MIB, **{limit: int(flags[limit]) for limit in LIMITS})
    needed = IDLE_MIB[flags["backend"]] + bound + int(flags.get("max_shared_bytes", 0)) / MIB
    assert needed <= mebibytes(container["resources"]["limits"]["memory"]) < 1.2 * needed
    assert pod["nodeSelector"]["kubernetes.io/arch"] == "amd64"


def test_a_memory_limit_that_is_given_stands():
    container = server_container(chart_pod("--set=resources.limits.memory=12Gi"))
    assert container["resources"]["limits"]["memory"] == "12Gi"
