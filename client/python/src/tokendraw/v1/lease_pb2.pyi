# Generated from proto/ by client/python/generate_protos.py. Do not edit.
# mypy: ignore-errors
from tokendraw.v1 import sampler_pb2 as _sampler_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class LeaseRequest(_message.Message):
    __slots__ = ("host_bytes", "cuda")
    HOST_BYTES_FIELD_NUMBER: _ClassVar[int]
    CUDA_FIELD_NUMBER: _ClassVar[int]
    host_bytes: int
    cuda: CudaBuffer
    def __init__(self, host_bytes: _Optional[int] = ..., cuda: _Optional[_Union[CudaBuffer, _Mapping]] = ...) -> None: ...

class CudaBuffer(_message.Message):
    __slots__ = ("memory_handle", "event_handle", "device_uuid")
    MEMORY_HANDLE_FIELD_NUMBER: _ClassVar[int]
    EVENT_HANDLE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_UUID_FIELD_NUMBER: _ClassVar[int]
    memory_handle: bytes
    event_handle: bytes
    device_uuid: bytes
    def __init__(self, memory_handle: _Optional[bytes] = ..., event_handle: _Optional[bytes] = ..., device_uuid: _Optional[bytes] = ...) -> None: ...

class LeaseResponse(_message.Message):
    __slots__ = ("failure", "buffer_id", "bytes", "max_step_bytes")
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    BUFFER_ID_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    MAX_STEP_BYTES_FIELD_NUMBER: _ClassVar[int]
    failure: _sampler_pb2.Failure
    buffer_id: bytes
    bytes: int
    max_step_bytes: int
    def __init__(self, failure: _Optional[_Union[_sampler_pb2.Failure, _Mapping]] = ..., buffer_id: _Optional[bytes] = ..., bytes: _Optional[int] = ..., max_step_bytes: _Optional[int] = ...) -> None: ...
