"""The protobuf messages and the bare gRPC stub of the tokendraw.v1 API."""
