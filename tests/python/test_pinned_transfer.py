"""What the client asks of the driver to bring CUDA logits to shared memory, with a stand-in."""

import ctypes
import tempfile
from types import SimpleNamespace

import pytest
from tokendraw._core.logits import Logits
from tokendraw._remote.shared import host_buffer

torch = pytest.importorskip("torch")


class HostGpu:
    """Its memory is the host's, and its copies happen only when they are waited for."""

    def __init__(self):
        self.calls, self._moves = [], []

    def call(self, name, *arguments):
        self.calls.append(name)
        if name == "cuMemcpyDtoHAsync_v2":
            self._moves.append(arguments[:3])
        elif name == "cuMemcpy2DAsync_v2":
            copy = arguments[0]._obj
            for row in range(copy.Height):
                source = copy.srcDevice + row * copy.srcPitch
                self._moves.append((copy.dstHost + row * copy.dstPitch, source, copy.WidthInBytes))
        elif name == "cuStreamSynchronize":
            for move in self._moves:
                ctypes.memmove(*move)


@pytest.mark.parametrize(
    ("columns", "transfer"),
    [
        (slice(None), ["cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"]),
        (slice(1, 9), ["cuMemcpy2DAsync_v2", "cuStreamSynchronize"]),
        (slice(None, None, 2), []),
    ],
)
def test_rows_reach_pinned_memory_in_one_transfer(monkeypatch, columns, transfer):
    gpu = HostGpu()
    monkeypatch.setattr(host_buffer.libcuda, "device", lambda _: gpu)
    monkeypatch.setattr(host_buffer, "current_stream", lambda _: 0)
    buffer = host_buffer.HostBuffer(4096)
    with tempfile.TemporaryFile() as file:
        file.truncate(buffer.size)
        buffer.adopt(SimpleNamespace(descriptors=[file.fileno()]))
        matrix = torch.randn(3, 12).bfloat16()[:, columns]
        logits = Logits(matrix)
        logits.device = 0
        buffer.write(logits)
        buffer.finish_write()
        assert file.read(2 * matrix.numel()) == matrix.view(torch.int16).numpy().tobytes()
    del buffer
    assert gpu.calls == ["cuMemHostRegister_v2", *transfer, "cuMemHostUnregister"]
