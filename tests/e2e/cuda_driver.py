"""The CUDA driver on GPU 0's default stream. A process starts far sooner with it than PyTorch."""

import ctypes
import functools
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

INTERPROCESS_WITHOUT_TIMING = 4 | 2


def _checked(library, name, *arguments):
    status = library[name](*arguments)
    assert status == 0, f"{name} failed with CUDA error {status}"


@functools.cache
def _driver():
    library, device, context = ctypes.CDLL("libcuda.so.1"), c_int(), c_void_p()
    _checked(library, "cuInit", c_uint(0))
    _checked(library, "cuDeviceGet", byref(device), c_int(0))
    _checked(library, "cuDevicePrimaryCtxRetain", byref(context), device)
    return library, device, context


def _call(name, *arguments):
    library, _, context = _driver()
    _checked(library, "cuCtxSetCurrent", context)
    _checked(library, name, *arguments)


def _bytes_from(name, size, subject):
    filled = ctypes.create_string_buffer(size)
    _call(name, filled, subject)
    return filled.raw


def device_uuid():
    return _bytes_from("cuDeviceGetUuid_v2", 16, _driver()[1])


def hold_stream(seconds):
    """Delays what follows on the stream, without occupying the GPU."""
    usleep = ctypes.cast(ctypes.CDLL(None).usleep, c_void_p)
    _call("cuLaunchHostFunc", c_void_p(), usleep, c_void_p(int(seconds * 1e6)))


def synchronize():
    _call("cuStreamSynchronize", c_void_p())


class Allocation:
    def __init__(self, size):
        self._address = c_uint64()
        _call("cuMemAlloc_v2", byref(self._address), c_size_t(size))
        self.handle = _bytes_from("cuIpcGetMemHandle", 64, self._address)

    def _at(self, offset):
        return c_uint64(self._address.value + offset)

    def write(self, offset, data):
        _call("cuMemcpyHtoD_v2", self._at(offset), data, c_size_t(len(data)))

    def read(self, offset, size):
        data = ctypes.create_string_buffer(size)
        _call("cuMemcpyDtoH_v2", data, self._at(offset), c_size_t(size))
        return data.raw

    def enqueue_word(self, offset, word):
        _call("cuMemsetD32Async", self._at(offset), c_uint(word), c_size_t(1), c_void_p())

    def free(self):
        if self._address.value:
            _call("cuMemFree_v2", self._address)
            self._address.value = 0


class Event:
    def __init__(self):
        self._event = c_void_p()
        _call("cuEventCreate", byref(self._event), c_uint(INTERPROCESS_WITHOUT_TIMING))
        self.handle = _bytes_from("cuIpcGetEventHandle", 64, self._event)

    def record(self):
        _call("cuEventRecord", self._event, c_void_p())

    def destroy(self):
        _call("cuEventDestroy_v2", self._event)
