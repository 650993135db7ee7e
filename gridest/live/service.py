"""One operator's service: a thread for each feed, and one loop that estimates and exchanges."""

import logging
import math
import os
import signal
import socket
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import zmq
from threadpoolctl import threadpool_limits

from gridest.core.errors import BadMessage, InputError
from gridest.live.aligner import Aligner
from gridest.live.c37118.client import PmuFeed
from gridest.live.config import Config, PmuConfig, RowsConfig, blaming, read_config
from gridest.live.estimator import LiveEstimator
from gridest.live.feed import Feed, Sink
from gridest.live.journal import Journal
from gridest.live.recorder import Recorder
from gridest.live.rows import RowsFeed
from gridest.live.snapshot import NeighbourStatus, Result, Status
from gridest.live.web import Dashboard
from gridest.live.wire import Peer, Wire
from gridest.power.inputs.formats.area_file import read_area
from gridest.report.text import printable

_log = logging.getLogger(__name__)

_REFRESH = 0.1  # seconds between two looks at the neighbours' state
_RETRY = 1.0  # seconds before a feed that failed is run again
_LAST_WAIT = 2.0  # seconds that a stop waits for the feeds


def serve(config: str | os.PathLike[str], feeds: Iterable[Feed] = ()) -> None:
    """Run the service of a TOML file, with `feeds` besides its own, until SIGTERM or Ctrl-C."""
    service = Service(config, feeds)
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            before = signal.signal(number, lambda *_: service.stop())
            stack.callback(signal.signal, number, before)
        service.run()


class Service:
    """`run` it once, in any thread. Others may call `status` and `stop`."""

    def __init__(self, config: str | os.PathLike[str], feeds: Iterable[Feed] = ()) -> None:
        self._config = chosen = read_config(Path(config))
        self._feeds = _feeds(chosen, feeds)
        ties = {name: neighbour.ties for name, neighbour in chosen.neighbours.items()}
        with blaming(chosen.file, "area"):
            stored = read_area(chosen.area)
        with blaming(chosen.file, "neighbours"):
            self._estimator = LiveEstimator(stored, chosen.rate, ties, chosen.patience)
        self._part = stored.part
        self._aligner = Aligner(stored.part, chosen.rate, chosen.wait, chosen.hold, self._wake)
        self._sinks = [self._aligner.sink(feed.name) for feed in self._feeds]
        self._wire: Wire | None = None
        self._recorder: Recorder | None = None
        self._bell: socket.socket | None = None
        self._is_stopping = False
        self._fresh_until = self._next_refresh = -math.inf
        self._status = Status(
            area=stored.part.name,
            rate=chosen.rate,
            latest=None,
            is_stale=True,
            delay=None,
            estimated=0,
            skipped=0,
            strangers=0,
            feeds=tuple(sink.status for sink in self._sinks),
            neighbours=(),
        )

    def status(self) -> Status:
        # Judged here and not in the loop, so that a loop that is held up shows as stale.
        return self._status._replace(is_stale=time.monotonic() > self._fresh_until)

    def stop(self) -> None:
        """Have `run` return. It takes no lock, so a signal's handler may call it."""
        self._is_stopping = True
        self._wake()

    def run(self) -> None:
        """Serve until `stop`."""
        poller = zmq.Poller()
        with ExitStack() as stack:
            stack.enter_context(threadpool_limits(1))
            alarm, self._bell = map(stack.enter_context, socket.socketpair())
            self._bell.setblocking(False)
            poller.register(alarm.fileno(), zmq.POLLIN)
            self._open_outputs(stack)
            self._open_wire(stack, poller)
            self._refresh(time.monotonic())
            _log.info("serving area %s", printable(self._part.name))
            self._start_threads(stack)
            while not self._is_stopping:
                seconds = max(self._next_due() - time.monotonic(), 0)
                ready = dict(poller.poll(math.ceil(seconds * 1000)))
                if alarm.fileno() in ready:
                    alarm.recv(4096)
                self._turn(ready)
        _log.info("stopped after %d frames", self._status.estimated)

    def _open_outputs(self, stack: ExitStack) -> None:
        config = self._config
        if config.out:
            with blaming(config.file, "out"):
                self._recorder = Recorder(config.out)
            stack.callback(self._recorder.close)
        if config.http:
            dashboard = Dashboard(config.http, self._part.grid, self.status)
            dashboard.start()
            stack.callback(dashboard.stop)
            _log.info("the page is at http://%s/", config.http)

    def _open_wire(self, stack: ExitStack, poller: zmq.Poller) -> None:
        config = self._config
        if peers := {name: Peer(n.address, n.key) for name, n in config.neighbours.items()}:
            assert config.listen and config.key
            with blaming(config.file, "listen"):
                self._wire = Wire(config.listen, config.key, peers, poller)
            stack.callback(self._wire.close)

    def _start_threads(self, stack: ExitStack) -> None:
        # Daemons, since a feed may be stuck in a call that nothing can interrupt.
        stopping = threading.Event()
        threads = [threading.Thread(target=self._keep_journal, args=[stopping], daemon=True)]
        for feed, sink in zip(self._feeds, self._sinks, strict=True):
            threads.append(threading.Thread(target=_keep_running, args=[feed, sink], daemon=True))
        for thread in threads:
            thread.start()
        stack.callback(_join, threads)
        stack.callback(stopping.set)
        stack.callback(self._aligner.stop)

    def _keep_journal(self, stopping: threading.Event) -> None:
        journal = Journal()
        while not stopping.wait(1):
            journal.note(self.status(), time.monotonic())

    def _wake(self) -> None:
        if self._bell:
            with suppress(OSError):  # it is ringing already, or the service has ended
                self._bell.send(b"!")

    def _next_due(self) -> float:
        due = min(self._next_refresh, self._aligner.next_due(), self._estimator.next_due())
        return min(due, self._wire.next_due()) if self._wire else due

    def _turn(self, ready: Mapping[object, int]) -> None:
        for frame in self._aligner.take(time.monotonic()):
            self._estimator.add(frame, time.monotonic())
        now = time.monotonic()
        if self._wire:
            for name, payload in self._wire.receive(ready, now):
                try:
                    self._estimator.receive(name, payload, now)
                except BadMessage:
                    self._wire.dropped[name]["malformed"] += 1
        outgoing, results = self._estimator.advance(now)
        now = time.monotonic()
        if self._wire:
            for name, payload in outgoing.items():
                self._wire.send(name, payload, now)
        for result in results:
            self._publish(result, now)
        if now >= self._next_refresh:
            self._refresh(now)

    def _publish(self, result: Result, now: float) -> None:
        delay = time.time() - result.time
        if self._recorder:
            self._recorder.add(result, delay)
        estimated = self._status.estimated + 1
        self._status = self._status._replace(latest=result, delay=delay, estimated=estimated)
        self._fresh_until = now + max(2.0, 3 / self._config.rate)

    def _refresh(self, now: float) -> None:
        self._next_refresh = now + _REFRESH
        self._status = self._status._replace(
            skipped=self._aligner.skipped,
            strangers=self._wire.strangers if self._wire else 0,
            neighbours=tuple(map(self._with_link, self._estimator.neighbours(now))),
            unrecorded=self._recorder.dropped if self._recorder else 0,
        )

    def _with_link(self, neighbour: NeighbourStatus) -> NeighbourStatus:
        assert self._wire
        trouble = self._wire.trouble(neighbour.name) if neighbour.state == "silent" else ""
        return neighbour._replace(
            remark=trouble or neighbour.remark,
            delay=self._wire.delay(neighbour.name),
            dropped=dict(self._wire.dropped[neighbour.name]),
        )


def _feeds(config: Config, given: Iterable[Feed]) -> list[Feed]:
    feeds = [*map(_feed, config.feeds), *given]
    if not feeds:
        raise InputError(f"{config.file}: feeds is missing: add a table headed [[feeds]]")
    names = [feed.name for feed in feeds]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{config.file}: feeds: there are two named {name!r}")
    return feeds


def _feed(config: PmuConfig | RowsConfig) -> Feed:
    if isinstance(config, PmuConfig):
        return PmuFeed(config.address, config.id, config.transport)
    return RowsFeed(config.address, config.path)


def _keep_running(feed: Feed, sink: Sink) -> None:
    has_failed = False
    while True:
        try:
            feed.run(sink)
            return
        except Exception as error:
            sink.status.remark = f"{type(error).__name__}: {error}"
            if not has_failed:  # from then on, the journal follows its state
                _log.exception("feed %s failed, and will be run again", printable(feed.name))
            has_failed = True
        finally:
            sink.status.is_connected = False
        if sink.wait(_RETRY):
            return


def _join(threads: list[threading.Thread]) -> None:
    deadline = time.monotonic() + _LAST_WAIT
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
