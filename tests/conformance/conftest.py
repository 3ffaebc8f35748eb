from tests.e2e.fixtures import connection, cpu, server, servers  # noqa: F401
