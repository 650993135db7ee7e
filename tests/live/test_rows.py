"""Rows from real sockets, pipes and files."""

import math
import os
import random
import socket
import threading
from contextlib import contextmanager
from functools import partial

import pytest

from gridest.core.errors import InputError
from gridest.live.feed import FeedStatus
from gridest.live.rows import MAX_LINE, Lines, RowsFeed
from tests.live import waiting

until = partial(waiting.until, seconds=10)
NOON = 1_772_366_400  # 2026-03-01T12:00:00Z


class Recorder:
    def __init__(self):
        self.status, self.rows, self.stopped = FeedStatus("rows"), [], threading.Event()

    def put(self, *row):
        self.rows.append(row)

    def wait(self, seconds):
        return self.stopped.wait(seconds / 10)

    def expect(self, *values):
        until(lambda: len(self.rows) >= len(values))
        assert [row[2] for row in self.rows] == list(values)


@contextmanager
def running(**source):
    sink = Recorder()
    thread = threading.Thread(target=RowsFeed(**source).run, args=[sink], daemon=True)
    thread.start()
    yield sink
    sink.stopped.set()
    thread.join(5)
    assert not thread.is_alive() and not sink.status.is_connected


def parsed(*blocks):
    sink = Recorder()
    lines = Lines(sink)
    for block in blocks:
        lines.add(block)
    lines.end()
    return sink


@pytest.mark.parametrize(
    "content",
    [
        "1772366400.5,Süd 1,-12.5\n".encode(),
        "\ufeffTime,Name,Value\r\n2026-03-01T12:00:00.5Z,Süd 1,-12.5\r\n\r\n".encode(),
        "2026-03-01 13:00:00,5+01:00;Süd 1;-12,5;\n".encode("cp1252"),
        "2026-03-01t12:00:00.500\tSüd 1\t−1.25e1\r".encode(),
        '"1772366400,5", "Süd 1" , "-12,5"\n'.encode(),
        "VALUE|unit|Meter|Timestamp\n-12.5|MW|Süd 1|1772366400.5\n".encode(),
        ",,\n1772366400.5,Süd 1,-12.5,,,\n".encode(),
    ],
)
def test_lines_as_people_write_them_in_pieces_of_any_size(content):
    for sink in parsed(content), parsed(*(bytes([byte]) for byte in content)):
        assert sink.rows == [(NOON + 0.5, "Süd 1", -12.5, "")]
        assert sink.status.dropped == 0


def test_statuses_may_be_words_and_an_invalid_value_need_not_be_a_number():
    sink = parsed(b"1,switch.3.closed,Open\n1,line.2.in_service,TRUE\n1,a,###,Bad\n1,a;b;c,2\n")
    assert [row[2] for row in sink.rows[:2]] == [0, 1]
    assert math.isnan(sink.rows[2][2]) and sink.rows[2][3] == "Bad"
    assert sink.rows[3][1:3] == ("a;b;c", 2)


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b"1,a\n", "expected time,name,value"),
        (b"03/01/2026 12:00,a,1\n", "neither seconds nor"),
        (b"1,a,twelve\n", "not a number"),
        (b"1,a,open\n", "not a number"),
        (b"1,a,12,5,good\n", "too many cells"),
        (b"1,a,1\0\n", "UTF-16"),
        (b"1,a," + b"1" * MAX_LINE + b"\n", "limit"),
    ],
)
def test_a_bad_line_is_counted_and_costs_no_other(line, said):
    sink = parsed(b"1,a,1\n" + line + b"2,a,2\n")
    sink.expect(1, 2)
    assert sink.status.dropped == 1 and said in sink.status.remark


def test_an_endless_line_takes_no_memory_and_its_end_is_not_a_row():
    sink = Recorder()
    lines = Lines(sink)
    for _ in range(100):
        lines.add(b"x" * 5000)
        assert len(lines._rest) <= MAX_LINE
    lines.add(b"1,a,1\n2,a,2\n")
    sink.expect(2)


def test_damaged_bytes_never_raise():
    draw = random.Random(0)
    for _ in range(1500):
        line = bytearray(b'2026-03-01T12:00:00+01:00,"a b",1.5e3,good\n')
        for _ in range(draw.randint(1, 4)):
            line[draw.randrange(len(line))] = draw.choice(b'\0\xff\xc3"\n,;-9eT: ')
        sink = parsed(bytes(line))
        assert sink.rows or sink.status.dropped


def test_a_socket_is_connected_to_when_it_appears_and_again_after_it_closes():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        server.settimeout(10)
        with running(address=f"127.0.0.1:{server.getsockname()[1]}") as sink:
            until(lambda: "refused" in sink.status.remark)
            server.listen()
            with server.accept()[0] as first:
                first.sendall(b"name,time,value\na,1,1\na,2,2")
            second = server.accept()[0]
            second.sendall(b"3,a,3\n")
            sink.expect(1, 3)
            assert sink.status.is_connected and sink.status.dropped == 1
        second.close()


def test_a_pipes_writers_come_and_go_and_an_idle_one_does_not_block_the_stop(tmp_path):
    path = tmp_path / "scada.pipe"
    os.mkfifo(path)
    with running(path=path) as sink:
        path.write_bytes(b"1,a,1\n2,a,2")
        until(lambda: sink.status.dropped)
        path.write_bytes(b"3,a,3\n")
        sink.expect(1, 3)
        os.mkfifo(tmp_path / "new")
        (tmp_path / "new").replace(path)
        idle = path.open("wb", buffering=0)
        idle.write(b"4,a,4\n")
        sink.expect(1, 3, 4)
    idle.close()


def test_a_file_may_appear_grow_be_rotated_and_be_written_anew(tmp_path):
    path = tmp_path / "scada.csv"
    with running(path=path) as sink:
        until(lambda: "No such file" in sink.status.remark)
        with path.open("wb", buffering=0) as file:
            file.write(b"1,a,1\n2,a,2")
            sink.expect(1)
            file.write(b"5\n")
            path.rename(tmp_path / "scada.1")
            sink.expect(1, 25)
            file.write(b"3,a,3\n")
        path.write_bytes(b"4,a,4\n")
        sink.expect(1, 25, 3, 4)
        with path.open("r+b", buffering=0) as file:  # truncated and longer, between two looks
            file.write(b"5,a,5\n6,a,6\n")
        sink.expect(1, 25, 3, 4, 5, 6)
        path.write_bytes(b"7,a,7\n")
        sink.expect(1, 25, 3, 4, 5, 6, 7)
        assert sink.status.dropped == 0


def test_a_folder_is_named_as_the_fault(tmp_path):
    with running(path=tmp_path) as sink:
        until(lambda: "neither a file nor a named pipe" in sink.status.remark)


@pytest.mark.parametrize("source", [{}, {"address": "127.0.0.1:1", "path": "a"}, {"address": "a"}])
def test_it_needs_one_source(source):
    with pytest.raises(InputError):
        RowsFeed(**source)
