from tests.e2e.fixtures import bystander, connection, cpu, server, servers  # noqa: F401
