"""The life of memory that the package takes from CUDA, with stand-ins for the driver and server."""

import ctypes
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from tokendraw._core import libcuda
from tokendraw._remote.shared import export
from tokendraw.v1 import lease_pb2
from tokendraw.v1 import sampler_pb2 as pb

INSTANCE, WHOLE_GPU = b"i" * 16, b"w" * 16


class MigGpu:
    def __init__(self):
        self.calls = []

    def call(self, name, *arguments):
        self.calls.append(name)
        if name in ("cuMemAlloc_v2", "cuEventCreate"):
            arguments[0]._obj.value = 4096

    def uuids(self):
        return [INSTANCE, WHOLE_GPU]

    def ipc_handle(self, _name, _resource):
        return bytes(64)


@pytest.fixture
def listener(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listening:
        listening.bind(str(tmp_path / "lease.sock"))
        listening.listen()
        listening.settimeout(5)
        yield listening


def grant(listener, own_uuid):
    """Returns the connection of the first offer that names the server's GPU."""
    refusal = pb.Failure(code=grpc.StatusCode.FAILED_PRECONDITION.value[0])
    while True:
        connection = listener.accept()[0]
        connection.settimeout(5)
        if lease_pb2.LeaseRequest.FromString(connection.recv(1024)).cuda.device_uuid == own_uuid:
            connection.send(lease_pb2.LeaseResponse(buffer_id=own_uuid).SerializeToString())
            return connection
        with connection:
            connection.send(lease_pb2.LeaseResponse(failure=refusal).SerializeToString())


@pytest.mark.parametrize("own_uuid", [INSTANCE, WHOLE_GPU])
def test_memory_is_leased_by_either_uuid_and_freed_after_the_server_closes(listener, own_uuid):
    def serve():
        with grant(listener, own_uuid) as connection:
            return connection.recv(1), "cuMemFree_v2" in gpu.calls

    gpu = MigGpu()
    memory = export.Export(gpu, 1024)
    with ThreadPoolExecutor(1) as thread:
        served = thread.submit(serve)
        lease = memory.offer(listener.getsockname(), 5)
        assert lease.buffer_id == own_uuid
        del memory
        assert served.result() == (b"", False)
    assert gpu.calls[-2:] == ["cuEventDestroy_v2", "cuMemFree_v2"]


def test_memory_that_a_stalled_server_holds_is_freed_later(listener, monkeypatch):
    monkeypatch.setattr(export, "CLOSE_TIMEOUT", 0.1)
    gpu = MigGpu()
    memory = export.Export(gpu, 1024)
    with ThreadPoolExecutor(1) as thread:
        granted = thread.submit(grant, listener, INSTANCE)
        memory.offer(listener.getsockname(), 5).close()
    with granted.result():
        del memory
        assert "cuMemFree_v2" not in gpu.calls
    export.Export(MigGpu(), 1024)
    assert "cuMemFree_v2" in gpu.calls


def test_managed_memory_lasts_as_long_as_a_view_of_its_array(monkeypatch):
    memory, freed = (ctypes.c_int64 * 6)(), []

    def call(name, *arguments):
        if name == "cuMemAllocManaged":
            assert arguments[1] == ctypes.sizeof(memory)
            arguments[0]._obj.value = ctypes.addressof(memory)
        elif name == "cuMemFree_v2":
            freed.append(arguments[0].value)

    monkeypatch.setattr(libcuda, "_call", call)
    row = libcuda.Device(0).managed_array((2, 3), "int64")[1]
    row[:] = 7
    assert (list(memory), freed) == ([0, 0, 0, 7, 7, 7], [])
    del row
    assert freed == [ctypes.addressof(memory)]
