"""Shared buffers, leased by hand as lease.proto describes."""

import mmap
import os
import socket

from tokendraw.v1 import lease_pb2

from tests.e2e import cuda_driver
from tests.e2e.wire import MIB, TIMEOUT, StepError, copy_of


def lease_connection(path):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(str(path))
    connection.settimeout(TIMEOUT)
    return connection


class Lease:
    def __init__(self, path, packet):
        self.connection = lease_connection(path)
        self.connection.send(packet)
        answer, self.descriptors, _, _ = socket.recv_fds(self.connection, 4096, 1)
        assert answer, "the server hung up without an answer"
        response = lease_pb2.LeaseResponse.FromString(answer)
        if response.HasField("failure"):
            self.connection.close()
            assert not self.descriptors
            raise StepError(response.failure)
        self.id, self.size = response.buffer_id, response.bytes
        self.max_step_bytes = response.max_step_bytes

    def release(self):
        self.connection.close()

    def refer(self, request, offset=0):
        """The request, with its logits taken to be at that offset already."""
        reference = copy_of(request)
        reference.logits.ClearField("data")
        reference.logits.shared.buffer_id = self.id
        reference.logits.shared.offset = offset
        return reference

    def place(self, request, offset=0):
        self.write(offset, request.logits.data)
        return self.refer(request, offset)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.release()
        self.free()


class HostBuffer(Lease):
    transport = "shared_memory"

    def __init__(self, path, size=8 * MIB):
        super().__init__(path, lease_pb2.LeaseRequest(host_bytes=size).SerializeToString())
        (self.memfd,) = self.descriptors
        self._mapping = mmap.mmap(self.memfd, size)

    def write(self, offset, data):
        self._mapping[offset : offset + len(data)] = data

    def read(self, offset, size):
        return self._mapping[offset : offset + size]

    def free(self):
        if not self._mapping.closed:
            self._mapping.close()
            os.close(self.memfd)


class DeviceBuffer(Lease):
    """`forged` replaces fields of the CudaBuffer."""

    transport = "cuda_ipc"

    def __init__(self, path, size=8 * MIB, **forged):
        self.memory, self.event = cuda_driver.Allocation(size), cuda_driver.Event()
        offer = {
            "memory_handle": self.memory.handle,
            "event_handle": self.event.handle,
            "device_uuid": cuda_driver.device_uuid(),
        }
        try:
            super().__init__(path, lease_pb2.LeaseRequest(cuda=offer | forged).SerializeToString())
        except StepError:
            self.free()
            raise

    def write(self, offset, data):
        self.memory.write(offset, data)

    def place(self, request, offset=0):
        reference = super().place(request, offset)
        self.event.record()
        return reference

    def read(self, offset, size):
        return self.memory.read(offset, size)

    def free(self):
        self.memory.free()
        if self.event is not None:
            self.event.destroy()
            self.event = None


BUFFERS = {kind.transport: kind for kind in (HostBuffer, DeviceBuffer)}
