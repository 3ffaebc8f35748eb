"""Steps on a lease's connection, by hand as lease.proto describes."""

from tokendraw.v1 import sampler_pb2 as pb

from tests.e2e.wire import response_of

PACKET_BYTES = 65_536


def packet_of(request, step_id=1, timeout_ms=0):
    step = pb.SampleStreamRequest(id=step_id, request=request, timeout_ms=timeout_ms)
    return step.SerializeToString()


class LocalSteps:
    def __init__(self, lease):
        self._lease = lease

    def send(self, request, step_id=1, timeout_ms=0):
        self._lease.connection.send(packet_of(self._lease.place(request), step_id, timeout_ms))

    def packets(self):
        packets = []
        while not packets or packets[-1][0] == 1:
            packets.append(self._lease.connection.recv(2 * PACKET_BYTES))
            assert packets[-1], "the server hung up"
        return packets

    def receive(self):
        return pb.SampleStreamResponse.FromString(b"".join(each[1:] for each in self.packets()))

    def sample(self, request):
        self.send(request)
        return response_of(self.receive())
