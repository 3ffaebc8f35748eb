# Generated from proto/ by client/python/generate_protos.py. Do not edit.
import grpc

from tokendraw.v1 import sampler_pb2


class SamplerStub:
    def __init__(self, channel: grpc.Channel) -> None:
        self.Sample = channel.unary_unary(
            "/tokendraw.v1.Sampler/Sample",
            sampler_pb2.SampleRequest.SerializeToString,
            sampler_pb2.SampleResponse.FromString,
        )
        self.SampleStream = channel.stream_stream(
            "/tokendraw.v1.Sampler/SampleStream",
            sampler_pb2.SampleStreamRequest.SerializeToString,
            sampler_pb2.SampleStreamResponse.FromString,
        )
        self.GetInfo = channel.unary_unary(
            "/tokendraw.v1.Sampler/GetInfo",
            sampler_pb2.GetInfoRequest.SerializeToString,
            sampler_pb2.GetInfoResponse.FromString,
        )
