"""Rewrites src/tokendraw/v1 from proto/. Needs grpcio-tools.

protoc's own Python output refuses every protobuf and grpcio older than itself, and users cannot
choose theirs freely. So only the descriptors and the type stubs come from protoc, and the modules
around them use calls that have not changed since protobuf 3.20.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

HERE = Path(__file__).resolve().parent
PROTO = HERE.parents[1] / "proto"
BANNER = "# Generated from proto/ by client/python/generate_protos.py. Do not edit.\n"


def protoc(*flags: str) -> None:
    sources = sorted(str(path) for path in PROTO.glob("tokendraw/v1/*.proto"))
    command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", *flags, *sources]
    subprocess.run(command, check=True)


def module_name(proto_name: str) -> str:
    return proto_name.removesuffix(".proto").replace("/", ".") + "_pb2"


def messages_module(file: FileDescriptorProto) -> str:
    descriptor = file.SerializeToString()
    return "\n".join(
        [
            BANNER + "from google.protobuf import descriptor_pool as _pool",
            "from google.protobuf.internal import builder as _builder",
            *(f"import {module_name(name)}" for name in file.dependency),
            "",
            "DESCRIPTOR = _pool.Default().AddSerializedFile(",
            *(f"    {descriptor[at : at + 64]!r}" for at in range(0, len(descriptor), 64)),
            ")",
            "_builder.BuildMessageAndEnumDescriptors(DESCRIPTOR, globals())",
            "_builder.BuildTopDescriptorsAndMessages(DESCRIPTOR, __name__, globals())\n",
        ]
    )


def stub_module(file: FileDescriptorProto) -> str:
    package, _, messages = module_name(file.name).rpartition(".")
    lines = [BANNER + "import grpc\n", f"from {package} import {messages}"]
    for service in file.service:
        lines += [
            f"\n\nclass {service.name}Stub:",
            "    def __init__(self, channel: grpc.Channel) -> None:",
        ]
        for method in service.method:
            ends = (method.client_streaming, method.server_streaming)
            kind = "_".join("stream" if streams else "unary" for streams in ends)
            lines += [
                f"        self.{method.name} = channel.{kind}(",
                f'            "/{file.package}.{service.name}/{method.name}",',
                f"            {messages}.{method.input_type.split('.')[-1]}.SerializeToString,",
                f"            {messages}.{method.output_type.split('.')[-1]}.FromString,",
                "        )",
            ]
    return "\n".join(lines) + "\n"


def modules() -> dict[Path, str]:
    """What each generated .py file should hold."""
    with tempfile.NamedTemporaryFile() as out:
        protoc(f"--descriptor_set_out={out.name}")
        files = FileDescriptorSet.FromString(Path(out.name).read_bytes()).file
    texts = {}
    for file in files:
        stem = HERE / "src" / file.name.removesuffix(".proto")
        texts[Path(f"{stem}_pb2.py")] = messages_module(file)
        if file.service:
            texts[Path(f"{stem}_pb2_grpc.py")] = stub_module(file)
    return texts


def main() -> None:
    for path, text in modules().items():
        path.write_text(text)
    protoc(f"--pyi_out={HERE / 'src'}")
    for path in HERE.glob("src/tokendraw/v1/*_pb2.pyi"):
        path.write_text(f"{BANNER}# mypy: ignore-errors\n{path.read_text()}")


if __name__ == "__main__":
    main()
