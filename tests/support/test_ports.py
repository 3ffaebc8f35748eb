import socket

from tests.support.ports import PORTS, free_port


def test_a_port_is_not_given_twice():
    assert len({free_port() for _ in range(1000)}) == 1000


def test_a_port_in_use_is_passed_over():
    taken = free_port()
    with socket.create_server(("127.0.0.1", taken)):
        assert taken not in {free_port() for _ in PORTS}
