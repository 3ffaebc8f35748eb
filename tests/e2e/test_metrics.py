"""docs/metrics.md lists exactly what the server exports, and all of it moves."""

import re

import numpy as np
import pytest
from grpc import StatusCode

from tests.e2e.buffers import BUFFERS
from tests.e2e.since import Since, families
from tests.e2e.wire import MIB, Connection, fails, request_of
from tests.e2e.work import Work, slow_work, wait_until_idle
from tests.python.support import lease_socket, wait_until
from tests.support.server import ROOT, Server

ROW = re.compile(r"^\| `(tokendraw_\w+)` \| (\w+) \|([^|]*)\|", re.MULTILINE)


def documented():
    rows = ROW.findall((ROOT / "docs/metrics.md").read_text())
    return {name: (kind, set(re.findall(r"\w+", labels))) for name, kind, labels in rows}


def test_every_documented_series_exists_from_the_start():
    with Server("--workers=3", f"--max_pending_bytes={MIB}") as server:
        exported = families(server)
        assert documented() == {
            name: (family.type, set(family.samples[0].labels) - {"le"})
            for name, family in exported.items()
        }
        for name in ("calls", "refusals", "row_errors", "logits_bytes"):
            assert server.metric(f"tokendraw_{name}_total") == 0
        reasons = {
            sample.labels["reason"] for sample in exported["tokendraw_refusals_total"].samples
        }
        assert all(f"`{reason}`" in (ROOT / "docs/metrics.md").read_text() for reason in reasons)
        assert server.metric("tokendraw_launch_fallback") == 0
        fixed = {"workers": 3, "ring_slots": 6, "pending_bytes_limit": MIB, "ready": 1}
        assert {name: server.metric(f"tokendraw_{name}") for name in fixed} == fixed
        with Connection(server.address) as connection:
            version = connection.info().version
        assert server.metric("tokendraw_build_info", version=version, backend="cpu") == 1
    for name in ("tokendraw_call_duration_seconds", "tokendraw_stage_duration_seconds"):
        bounds = sorted({float(s.labels["le"]) for s in exported[name].samples if "le" in s.labels})
        assert (bounds[0], bounds[-2]) == (pytest.approx(1e-5), 10)


def test_calls_are_counted_and_timed(server, connection, backend):
    wait_until_idle(server)
    moved, work = Since(server), Work(outputs=5)
    for sampler in (connection, connection.stream()):
        work.run(sampler)
        work.run(sampler)
        with fails(StatusCode.INVALID_ARGUMENT):
            sampler.sample(request_of([1], {"top_k": -5}))
    wait_until_idle(server)

    for method in ("sample", "stream"):
        assert moved("calls_total", method=method, code="OK") == 2
        assert moved("calls_total", method=method, code="INVALID_ARGUMENT") == 1
        assert moved("call_duration_seconds_count", method=method) == 2  # the admitted ones
    for stage in ("queue", "pack", "transfer", "kernel"):
        assert moved("stage_duration_seconds_count", stage=stage) == 4
    for stage in ["pack", "kernel"] + ["transfer"] * (backend == "cuda"):
        assert moved("stage_duration_seconds_sum", stage=stage) > 0
        assert moved("stage_duration_seconds_sum", stage=stage) < moved("call_duration_seconds_sum")
    assert (moved("batch_rows_sum"), moved("batch_calls_sum")) == (20, 4)
    assert 0 < moved("ring_fill_ratio_sum") < 0.01
    assert moved("worker_busy_seconds_total") > 0
    assert moved("logits_bytes_total", transport="inline") == 4 * len(work.request.logits.data)


def test_row_errors_are_counted_by_reason(server, connection):
    moved = Since(server)
    connection.sample(request_of([[np.nan], [0], [0], [-1], [-1], [-1], [1]], probabilities=True))
    for count, reason in enumerate(["nan_logits", "no_candidates", "invalid_probability"], 1):
        assert moved("row_errors_total", reason=reason) == count


def test_gauges_follow_leases_and_work(server, connection, backend):
    for transport in BUFFERS if backend == "cuda" else ["shared_memory"]:
        with BUFFERS[transport](lease_socket(server), 8 * MIB) as buffer:
            work, moved = slow_work(connection, 5, buffer), Since(server)
            call = connection.start(buffer.place(work.request))
            wait_until(lambda: server.metric("tokendraw_pending_bytes") > 0)
            wait_until(lambda: server.metric("tokendraw_ring_slots_in_use") > 0)
            call.cancel()
            wait_until(lambda: server.metric("tokendraw_shared_buffers") == 1)
            assert server.metric("tokendraw_shared_bytes") == 8 * MIB
        assert moved("logits_bytes_total", transport=transport) == 4 * MIB
        assert moved("stage_duration_seconds_sum", stage="queue") > 0
        wait_until_idle(server)
        assert server.metric("tokendraw_shared_bytes") == 0
