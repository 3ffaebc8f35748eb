"""The gRPC channels of one client, blocking or asyncio."""

from __future__ import annotations

import functools
import itertools
import json
import os
import threading
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import grpc
import grpc.aio

from tokendraw._core.errors import Error, InvalidArgumentError
from tokendraw._remote import fork, proxy
from tokendraw._remote.tls import Tls, check_files, read_pems
from tokendraw.v1 import sampler_pb2 as pb

SERVICE = "tokendraw.v1.Sampler"
TLS_CHECK_INTERVAL = 1.0
# A server allows a connection at least 100 calls at once, and gRPC queues the rest without a word.
STREAMS_PER_CHANNEL = 64
# Together under 10 s, after which a frozen replica is left. Servers allow a ping every 5 s.
_PING_INTERVAL_MS = 6000
_PING_TIMEOUT_MS = 3000
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": SERVICE},
}
# A child must neither close its parent's channels nor let them be collected.
_inherited: list[Channel] = []


class Channel:
    """A connection to each replica. Its sampling methods take requests already serialized."""

    def __init__(self, channel: Any) -> None:
        self.close = channel.close
        self.is_async = isinstance(channel, grpc.aio.Channel)
        # A token for each stream that is open on it.
        self.streams: set[object] = set()
        self.sample = channel.unary_unary(f"/{SERVICE}/Sample", None, pb.SampleResponse.FromString)
        self.stream = channel.stream_stream(
            f"/{SERVICE}/SampleStream", None, pb.SampleStreamResponse.FromString
        )
        self.info = channel.unary_unary(f"/{SERVICE}/GetInfo", None, pb.GetInfoResponse.FromString)


class Channels:
    """Hands out channels in turn. Opens them on first use, and anew when TLS files change.

    `api` is grpc or grpc.aio. `discard` closes a channel that was replaced two rotations ago;
    those of the last rotation stay open for the calls that they still carry.
    """

    def __init__(
        self,
        api: ModuleType,
        discard: Callable[[Channel], object],
        address: str,
        count: int | None,
        connect_timeout: float,
        tls: Tls | None,
    ) -> None:
        if not isinstance(address, str) or not address or address.startswith(("http:", "https:")):
            raise InvalidArgumentError(f"address must be HOST:PORT or unix:PATH, not {address!r}")
        if count is not None and (not isinstance(count, int) or count < 1):
            raise InvalidArgumentError(f"connections must be at least 1, not {count!r}")
        self._count = count or 1
        self._api, self._address, self._tls, self._discard = api, address, tls, discard
        self._options: list[tuple[str, int | str]] = [
            ("grpc.service_config", json.dumps(_SERVICE_CONFIG)),
            ("grpc.service_config_disable_resolution", 1),
            # Or channels to one address would share one connection.
            ("grpc.use_local_subchannel_pool", 1),
            # gRPC's own retries give up on a request over 256 KiB.
            ("grpc.enable_retries", 0),
            ("grpc.max_receive_message_length", -1),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            # Despite its name, how long one attempt to connect may take.
            ("grpc.min_reconnect_backoff_ms", max(100, int(connect_timeout * 1000))),
            ("grpc.dns_min_time_between_resolutions_ms", 1000),
            ("grpc.keepalive_time_ms", _PING_INTERVAL_MS),
            # Which of these two ends the wait for an answer depends on the release of gRPC.
            ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_MS),
            ("grpc.http2.ping_timeout_ms", _PING_TIMEOUT_MS),
            ("grpc.http2.max_pings_without_data", 0),
        ]
        if proxy.is_local(address):
            self._options.append(("grpc.enable_http_proxy", 0))
        if tls is not None:
            if not isinstance(tls, Tls):
                raise InvalidArgumentError(f"tls must be a tokendraw.Tls, not {tls!r}")
            self._pems = read_pems(tls)
            check_files(tls)
            if tls.server_name:
                self._options.append(("grpc.ssl_target_name_override", tls.server_name))
        self._next_tls_check = 0.0
        self._lock = threading.Lock()
        self._turn = itertools.count()
        self._open: list[Channel] = []
        self._replaced: list[Channel] = []
        self.closed = False
        # The process that has opened channels.
        self._owner: int | None = None
        fork.at(fork.IN_CHILD, self, Channels._disown)

    def next(self, parts: int = 1) -> Channel:
        """For a whole call, or for one of the `parts` that it is split into."""
        self.check_owner()
        with self._lock:
            return self._at(next(self._turn) % max(self._count, parts))

    def for_stream(self) -> tuple[Channel, Callable[[], object]]:
        """A channel with room, and what to call when the stream has ended."""
        self.check_owner()
        with self._lock:
            index = next(self._turn) % self._count
            while len((channel := self._at(index)).streams) >= STREAMS_PER_CHANNEL:
                index += 1
            channel.streams.add(token := object())
            return channel, functools.partial(channel.streams.discard, token)

    def check_owner(self) -> None:
        if self._owner is not None and self._owner != os.getpid():
            raise fork.inherited(f"the gRPC connection to {self._address}")

    def check_open(self) -> None:
        if self.closed:
            raise Error(f"the client of {self._address} is closed", grpc.StatusCode.CANCELLED)

    def shut(self) -> list[Channel]:
        """Refuses further calls, and returns the channels for the caller to close."""
        with self._lock:
            channels = self._open + self._replaced
            self.closed, self._open, self._replaced = True, [], []
            return channels

    def _at(self, index: int) -> Channel:
        self.check_open()
        if self._tls is not None and time.monotonic() >= self._next_tls_check:
            self._reload(self._tls)
        while len(self._open) <= index:
            self._open.append(self._connect())
            self._owner = os.getpid()
        return self._open[index]

    def _disown(self) -> None:
        _inherited.extend(self._open + self._replaced)
        self._lock, self._open, self._replaced = threading.Lock(), [], []

    def _connect(self) -> Channel:
        if self._api is grpc.aio and any(channel.is_async for channel in _inherited):
            # All of a process's channels share one poller, and its thread did not survive.
            raise Error(
                "grpc.aio cannot work after a fork at which the parent had an AsyncClient open; "
                "use a Client, or start processes with the spawn method",
                grpc.StatusCode.FAILED_PRECONDITION,
            )
        if self._tls is None:
            return Channel(self._api.insecure_channel(self._address, self._options))
        credentials = grpc.ssl_channel_credentials(*self._pems)
        return Channel(self._api.secure_channel(self._address, credentials, self._options))

    def _reload(self, tls: Tls) -> None:
        self._next_tls_check = time.monotonic() + TLS_CHECK_INTERVAL
        try:
            pems = read_pems(tls)
            if pems == self._pems:
                return
            check_files(tls)
            if pems != read_pems(tls):
                return
        except InvalidArgumentError:
            return  # In the middle of a rotation: the files read before still serve.
        for channel in self._replaced:
            self._discard(channel)
        self._pems, self._replaced, self._open = pems, self._open, []
