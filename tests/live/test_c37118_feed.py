"""`PmuFeed` against a `PmuServer`, over real sockets."""

import socket
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from gridest.core.errors import InputError
from gridest.live.c37118.client import PmuFeed
from gridest.live.c37118.configuration import Channel, Configuration, Station, encode_configuration
from gridest.live.c37118.data import CONFIGURATION_CHANGE, NOT_SYNCHRONISED, Layout
from gridest.live.c37118.frames import Command, Kind, Packet, Splitter
from gridest.live.c37118.server import PmuServer
from gridest.live.feed import FeedStatus

BOTH = pytest.mark.parametrize("transport", ["tcp", "udp"])


def stream(scale=1.0, names=("V",)):
    channels = tuple(Channel(name, scale=scale) for name in names)
    return Configuration(7, (Station("S", 1, channels, has_float_phasors=False),), 50)


def frame(configuration, status=0):
    layout = Layout(configuration)
    count = len(layout.phasors)
    return layout.encode(time.time(), np.full(count, 1000.0), np.full(count, 0.5), status)


class Recorder:
    """A sink that keeps each frame's magnitudes, by name."""

    def __init__(self):
        self.status, self.frames = FeedStatus("test"), []
        self.stopping = threading.Event()
        self.wait = self.stopping.wait

    def phasors(self, channels, rate):
        def put(time, magnitudes, angles):
            self.frames.append(dict(zip([c.name for c in channels], magnitudes, strict=True)))

        return SimpleNamespace(put=put)


@contextmanager
def following(address, id=7, **options):
    sink = Recorder()
    thread = threading.Thread(target=PmuFeed(address, id, **options).run, args=[sink], daemon=True)
    thread.start()
    try:
        yield sink
    finally:
        sink.stopping.set()
        thread.join(10)
    assert not thread.is_alive()
    assert not sink.status.is_connected


def serve_until(condition, server, sent=b""):
    deadline = time.monotonic() + 10
    while not condition():
        assert time.monotonic() < deadline
        server.poll(0.005)
        if sent:
            server.send(sent)


def serve_more(sink, server, sent):
    enough = len(sink.frames) + 5
    serve_until(lambda: len(sink.frames) >= enough, server, sent)


@BOTH
@pytest.mark.parametrize("kinds", [[Kind.CFG2], [Kind.CFG3]])
def test_values_arrive_between_damaged_frames(transport, kinds):
    good = frame(stream())
    with (
        PmuServer(stream(), transport=transport, kinds=kinds) as server,
        following(server.address, transport=transport) as sink,
    ):
        serve_more(sink, server, good)
        assert (sink.status.is_connected, sink.status.dropped) == (True, 0)
        server.send(good[:16] + b"\x55" + good[17:])
        server.send(b"garbage")
        serve_until(lambda: sink.status.dropped, server, good)
        serve_more(sink, server, good)
        assert all(each == {"S/V": 1000} for each in sink.frames)
        serve_until(lambda: sink.status.remark, server, frame(stream(), NOT_SYNCHRONISED))
        assert sink.status.remark == "1 of 1 phasors are not valid"


@BOTH
def test_a_configuration_in_fragments_gives_long_names(transport):
    wide = stream(names=[f"{at:0200}" for at in range(600)])
    with (
        PmuServer(wide, transport=transport) as server,
        following(server.address, transport=transport) as sink,
    ):
        serve_more(sink, server, frame(wide))
    assert list(sink.frames[0]) == [f"S/{at:0200}" for at in range(600)]


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        (0, CONFIGURATION_CHANGE, stream(scale=2)),
        (CONFIGURATION_CHANGE, 0, stream(scale=2)),
        (0, 0, stream(scale=2, names=("W", "V"))),
    ],
)
def test_no_frame_is_read_by_an_outdated_configuration(before, after, changed):
    with PmuServer(stream()) as server, following(server.address) as sink:
        serve_more(sink, server, frame(stream(), before))
        server.configure(changed)
        serve_until(lambda: sink.status.dropped, server, frame(changed, after))
        serve_more(sink, server, frame(changed, after))
    assert {each["S/V"] for each in sink.frames} == {1000}
    assert len(sink.frames[-1]) == len(changed.stations[0].channels)


def test_after_a_stall_of_its_own_the_feed_leaves_the_backlog_and_connects_anew():
    with PmuServer(stream()) as server, following(server.address, timeout=0.3) as sink:
        serve_more(sink, server, frame(stream()))
        is_stalled, resumes = threading.Event(), threading.Event()

        def stall(seconds):
            is_stalled.set()
            resumes.wait(10)
            return sink.stopping.wait(seconds)

        sink.wait = stall
        assert is_stalled.wait(10)
        server.send(frame(stream(), NOT_SYNCHRONISED))  # so that it can be told from later ones
        time.sleep(0.4)
        resumes.set()
        serve_more(sink, server, frame(stream()))
    assert all(each == {"S/V": 1000} for each in sink.frames)


def test_an_unasked_cfg2_that_differs_renews_the_cfg3():
    changed = stream(scale=2)
    with PmuServer(stream()) as server, following(server.address) as sink:
        serve_more(sink, server, frame(stream()))
        server.configure(changed)
        server.send(*encode_configuration(changed, Kind.CFG2))
        serve_more(sink, server, frame(changed))
        serve_more(sink, server, frame(changed))
    assert {each["S/V"] for each in sink.frames} == {1000}


@BOTH
def test_a_restarted_pmu_is_taken_back_with_its_new_configuration(transport):
    first = PmuServer(stream(), transport=transport)
    with following(first.address, transport=transport, timeout=0.3) as sink:
        with first:
            serve_more(sink, first, frame(stream()))
        with PmuServer(stream(scale=2), first.address, transport) as second:
            serve_until(lambda: not sink.status.is_connected, second)
            serve_more(sink, second, frame(stream(scale=2)))
    assert {each["S/V"] for each in sink.frames} == {1000}


def test_silence_and_a_wrong_id_are_named():
    with PmuServer(stream()) as server:
        with following(server.address, timeout=0.2) as sink:
            serve_until(lambda: sink.status.remark == "no data came for 0.2 s", server)
        with following(server.address, id=8, timeout=0.2) as sink:
            serve_until(lambda: "is 8 the stream's id?" in sink.status.remark, server)


def test_only_a_device_that_answers_and_hangs_up_is_spared_the_request_for_cfg3():
    [cfg2] = encode_configuration(stream(), Kind.CFG2)
    asked = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(10)
        with following(listener.getsockname()):
            for answer in (b"", cfg2, cfg2):
                with listener.accept()[0] as link, link.makefile("rb") as file:
                    link.settimeout(10)
                    link.sendall(answer)
                    asked.append([int.from_bytes(p.body) for p in Splitter(7).split(file.read(36))])
    both = [Command.SEND_CFG2, Command.SEND_CFG3]
    assert asked == [both, both, [Command.SEND_CFG2, Command.DATA_ON]]


def test_a_device_replaced_by_one_without_cfg3_is_taken():
    first = PmuServer(stream())
    with following(first.address, timeout=0.3) as sink:
        with first:
            serve_more(sink, first, frame(stream()))
        with PmuServer(stream(scale=2), first.address, kinds=[Kind.CFG2]) as second:
            serve_until(lambda: not sink.status.is_connected, second)
            serve_more(sink, second, frame(stream(scale=2)))
    assert sink.frames[-1] == {"S/V": pytest.approx(1000)}


def test_a_client_that_never_reads_misses_frames():
    sent = Packet(Kind.DATA, 7, bytes(60_000)).encode()
    with PmuServer(stream()) as server, socket.socket() as link:
        link.connect(server.address)
        link.sendall(Packet(Kind.COMMAND, 7, Command.DATA_ON.to_bytes(2)).encode())
        server.poll(5)
        server.poll(5)
        for _ in range(500):
            server.send(sent)
        [client] = server._clients.values()
        assert 0 < len(client.unsent) < 2**21


@pytest.mark.parametrize("arguments", [(70_000,), (7, "sctp")])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InputError):
        PmuFeed(("127.0.0.1", 4712), *arguments)
