"""The feed of one C37.118 stream."""

import socket
import time
from contextlib import suppress

import numpy as np

from gridest.core.errors import InputError, listed, unknown
from gridest.live.c37118.configuration import Fragments, parse_configuration
from gridest.live.c37118.data import CONFIGURATION_CHANGE, Layout
from gridest.live.c37118.frames import BadFrame, Command, Kind, Packet, Splitter
from gridest.live.c37118.sockets import TRANSPORTS, connected
from gridest.live.feed import PhasorInlet, Sink

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 0.25
_ASK_SECONDS = 1.0  # between requests for a configuration that has not come
_READ_SIZE = 2**16  # holds any datagram


class PmuFeed:
    """Asks the PMU or concentrator at `address` for the stream numbered `id`.

    It connects anew after `timeout` seconds without data, or three frames' time if that is longer.
    """

    def __init__(
        self, address: tuple[str, int], id: int, transport: str = "tcp", timeout: float = 2.0
    ) -> None:
        if transport not in TRANSPORTS:
            raise unknown("transport", transport, TRANSPORTS)
        if not 0 <= id <= 0xFFFF:
            raise InputError(f"a stream's id is from 0 to 65535, not {id}")
        self.name = f"PMU stream {id} at {address[0]}:{address[1]}"
        self.address = address
        self.id, self.transport, self.timeout = id, transport, timeout
        self._requests = [Command.SEND_CFG2, Command.SEND_CFG3]
        self._known: _Known | None = None

    def run(self, sink: Sink) -> None:
        while True:
            try:
                with connected(self.address, self.transport) as link:
                    self._follow(link, sink)
            except OSError as error:
                sink.status.remark = error.strerror or str(error)
            finally:
                sink.status.is_connected = False
            if sink.wait(_RETRY_SECONDS):
                return

    def _follow(self, link: socket.socket, sink: Sink) -> None:
        link.settimeout(_POLL_SECONDS)
        session = _Session(link, self.id, sink, self._requests, self._known)
        try:
            while not sink.wait(0):
                session.step(self.timeout)
        except (ConnectionResetError, BrokenPipeError):
            if session.has_only_cfg2:  # a device older than CFG-3 may hang up when asked for one
                self._requests = [Command.SEND_CFG2]
            raise
        finally:
            self._known = None if session.has_only_cfg2 else session.known
            with suppress(OSError):
                session.send(Command.DATA_OFF)  # over UDP, nothing else would end the stream


class _Known:
    """The last configuration. It outlasts a connection, as a large one is slow to read."""

    def __init__(self, packet: Packet) -> None:
        self.kind, self.body = packet.kind, packet.body
        self.layout = Layout(parse_configuration(packet))


class _Session:
    """One connection. Data frames are read only by a configuration that is known to hold."""

    def __init__(
        self,
        link: socket.socket,
        id: int,
        sink: Sink,
        requests: list[Command],
        known: _Known | None,
    ) -> None:
        self.link, self.id, self.sink, self.known = link, id, sink, known
        self._requests = list(requests)
        self._splitter = Splitter(id)
        self._fragments = Fragments()
        self._inlet: PhasorInlet | None = None
        self._is_configured = False
        self._wants_cfg3 = known is not None and known.kind == Kind.CFG3
        self._has_cfg3 = self._has_data = False
        self._last_cfg2: bytes | None = None
        self._change_bits: np.ndarray | None = None
        self._problem = ""
        self._asked = -np.inf
        self._progressed = time.monotonic()

    @property
    def has_only_cfg2(self) -> bool:
        """Whether a CFG-2 came, and neither a CFG-3 nor data that could be read."""
        return self._last_cfg2 is not None and not (self._has_cfg3 or self._has_data)

    def send(self, command: Command) -> None:
        packet = Packet(Kind.COMMAND, self.id, command.to_bytes(2), int(time.time()))
        self.link.sendall(packet.encode())

    def step(self, timeout: float) -> None:
        """Ask for what is missing, and take what has come."""
        if not self._is_configured and time.monotonic() - self._asked > _ASK_SECONDS:
            self._ask()
        received = self._receive()
        # This ends a stall of our own too. The backlog is stale, and TCP is slow to get past it.
        self._check_progress(timeout)
        for packet in self._splitter.split(received):
            try:
                self._take(packet)
            except BadFrame as error:
                self.sink.status.dropped += 1
                self.sink.status.remark = self._problem = str(error)
        self.sink.status.dropped += self._splitter.take_skipped()

    def _check_progress(self, timeout: float) -> None:
        if self.known:
            timeout = max(timeout, 3 / self.known.layout.configuration.rate)
        if time.monotonic() - self._progressed > timeout:
            unanswered = f"no configuration came: is {self.id} the stream's id?"
            silent = f"no data came for {timeout:g} s"
            raise TimeoutError(self._problem or (silent if self._inlet else unanswered))

    def _ask(self) -> None:
        for request in self._requests:
            self.send(request)
        self._requests.reverse()  # for a device that heeds only the first
        self._asked = time.monotonic()

    def _receive(self) -> bytes:
        try:
            received = self.link.recv(_READ_SIZE)
        except TimeoutError:
            return b""
        if not received and self.link.type == socket.SOCK_STREAM:
            raise ConnectionResetError("the other end closed the connection")
        return received

    def _take(self, packet: Packet) -> None:
        if packet.kind == Kind.DATA:
            self._take_data(packet)
        elif packet.kind == Kind.CFG3:
            whole = self._fragments.add(packet)
            if whole:
                self._configure(whole)
                self._wants_cfg3 = self._has_cfg3 = True
            else:
                self._asked = self._progressed = time.monotonic()  # the answer is on its way
        elif packet.kind == Kind.CFG2:
            if not self._wants_cfg3:
                self._configure(packet)
            elif self._last_cfg2 not in (None, packet.body):  # CFG-3 says more, so ask for that
                self._doubt()
            self._last_cfg2 = packet.body

    def _configure(self, packet: Packet) -> None:
        was_configured, self._is_configured = self._is_configured, False
        if not self.known or (packet.kind, packet.body) != (self.known.kind, self.known.body):
            self.known = _Known(packet)
            self._inlet = self._change_bits = None
        layout = self.known.layout
        if self._inlet is None:
            self._inlet = self.sink.phasors(layout.phasors, layout.configuration.rate)
            self._progressed = time.monotonic()
        self._is_configured = True
        if not was_configured:
            self.send(Command.DATA_ON)

    def _doubt(self) -> None:
        """Read no data until the configuration has come again."""
        self._is_configured = False
        self._asked = -np.inf

    def _take_data(self, packet: Packet) -> None:
        status = self.sink.status
        if not (self._is_configured and self.known and self._inlet):
            status.dropped += 1
            return
        layout = self.known.layout
        if len(packet.body) != layout.size:
            self._doubt()
        values = layout.decode(packet)
        # The standard of 2005 sets the bit at a change, and that of 2011 clears it at the change.
        before, self._change_bits = self._change_bits, values.status & CONFIGURATION_CHANGE
        if before is not None and (before != self._change_bits).any():
            self._doubt()
            raise BadFrame("the configuration is changing")
        self._progressed, self._problem = time.monotonic(), ""
        status.is_connected = self._has_data = True
        status.remark = _remark(layout, values.magnitudes)
        self._inlet.put(values.time, values.magnitudes, values.angles)


def _remark(layout: Layout, magnitudes: np.ndarray) -> str:
    if layout.repeated_names:
        return f"channels that share a name are not used: {listed(layout.repeated_names, 3)}"
    invalid = np.count_nonzero(np.isnan(magnitudes))
    return f"{invalid:,} of {len(magnitudes):,} phasors are not valid" if invalid else ""
