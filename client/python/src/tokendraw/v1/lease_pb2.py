# Generated from proto/ by client/python/generate_protos.py. Do not edit.
from google.protobuf import descriptor_pool as _pool
from google.protobuf.internal import builder as _builder
import tokendraw.v1.sampler_pb2

DESCRIPTOR = _pool.Default().AddSerializedFile(
    b'\n\x18tokendraw/v1/lease.proto\x12\x0ctokendraw.v1\x1a\x1atokendraw/v1/sampler.p'
    b'roto"i\n\x0cLeaseRequest\x12\x1f\n\nhost_bytes\x18\x01 \x01(\x04H\x00R\thostBytes\x12.\n\x04cuda\x18\x02 '
    b'\x01(\x0b2\x18.tokendraw.v1.CudaBufferH\x00R\x04cudaB\x08\n\x06buffer"u\n\nCudaBuffer\x12#\n'
    b'\rmemory_handle\x18\x01 \x01(\x0cR\x0cmemoryHandle\x12!\n\x0cevent_handle\x18\x02 \x01(\x0cR\x0beventH'
    b'andle\x12\x1f\n\x0bdevice_uuid\x18\x03 \x01(\x0cR\ndeviceUuid"\x99\x01\n\rLeaseResponse\x12/\n\x07fail'
    b'ure\x18\x01 \x01(\x0b2\x15.tokendraw.v1.FailureR\x07failure\x12\x1b\n\tbuffer_id\x18\x02 \x01(\x0cR\x08bu'
    b'fferId\x12\x14\n\x05bytes\x18\x03 \x01(\x04R\x05bytes\x12$\n\x0emax_step_bytes\x18\x04 \x01(\rR\x0cmaxStepByt'
    b'esBj\n\x0ctokendraw.v1B\nLeaseProtoP\x01Z\x18tokendraw/v1;tokendrawv1\xa2\x02\x03TKD'
    b'\xaa\x02\x0cTokendraw.V1\xca\x02\x0cTokendraw\\V1\xea\x02\rTokendraw::V1b\x06proto3'
)
_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())
_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())
