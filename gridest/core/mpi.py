"""The MPI transport: the only module that imports mpi4py."""

import atexit
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import threadpool_limits

from gridest.core.errors import InputError
from gridest.core.membership import Membership, RankLost
from gridest.core.transport import Transport, launched

_NOTICES = 0  # a tag; data goes under 1 + the epoch
_LEAVING_SECONDS = 3.0


def _load_mpi() -> Any:
    """Start MPI, unless library and launcher differ: that would crash, hang or run N lone jobs."""
    size, is_open_mpi = launched()[1], "OMPI_COMM_WORLD_SIZE" in os.environ
    if is_open_mpi:  # or mpi4py would take the MPICH that is installed beside it
        os.environ.setdefault("MPI4PY_LIBMPI", "libmpi.so.40:libmpi.40.dylib")
    try:
        import mpi4py

        mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        with warnings.catch_warnings(action="ignore"):  # each rank's own report of a mismatch
            from mpi4py import MPI
    except (ImportError, RuntimeError):
        _refuse("no MPI library was found for this launcher")
    vendor, (major, *_) = MPI.get_vendor()
    if is_open_mpi:  # its launcher states a version from 5 on
        fits = vendor == "Open MPI" and (major >= 5 or "OMPI_VERSION" not in os.environ)
    else:
        fits = vendor != "Open MPI" or "SLURM_STEP_ID" in os.environ
    if fits and not MPI.Is_initialized():
        MPI.Init_thread()
    if not MPI.Is_initialized() or MPI.COMM_WORLD.size != size:
        _refuse(f"this launcher and the library {vendor} {major} do not belong together")
    return MPI


def _refuse(problem: str) -> NoReturn:
    """End a job that has no MPI to abort it, with one message."""
    message = (
        f"{problem}: use the mpirun that is installed beside gridest, or set MPI4PY_LIBMPI to "
        "your launcher's library"
    )
    atexit.register(_stop_launcher)
    if rank := launched()[0]:  # still alive after this, it has a fault that lower ranks do not
        time.sleep(_LEAVING_SECONDS + min(rank / 2, 5))
        print(f"gridest: rank {rank}: {message}", file=sys.stderr)
    raise InputError(message)


def _stop_launcher() -> None:
    """MPICH's launcher would leave the other ranks waiting. This is PMI's request to abort."""
    time.sleep(0.1)  # the launcher drops output that it has not yet read
    with suppress(KeyError, OSError):
        os.write(int(os.environ["PMI_FD"]), b"cmd=abort exitcode=2\n")


class MpiTransport(Transport):
    """Point-to-point messages between ranks, with waits that leave the core to others.

    It uses no MPI collective, since one would hang on a lost rank.
    """

    def __init__(self) -> None:
        self._mpi = _load_mpi()
        self._comm = self._mpi.COMM_WORLD
        super().__init__(self._comm.rank, self._comm.size)
        self._status = self._mpi.Status()
        self._membership = Membership(self.rank, self.size, self._post, self._collect)
        self._unfinished: list[Any] = []  # requests whose buffers MPI may still touch
        self._timeout: float | None = None
        self._false_alarms = 0
        threadpool_limits(1)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        report = sys.excepthook

        def report_and_abort(*error: Any) -> None:
            report(*error)
            self._abort(1)  # or the other ranks would wait for ever

        sys.excepthook = report_and_abort

    def swap(
        self, outgoing: Mapping[int, np.ndarray], sources: Iterable[int], dtype: DTypeLike = float
    ) -> dict[int, np.ndarray]:
        byte, tag = self._mpi.BYTE, 1 + self._membership.epoch
        awaited, received, requests = list(sources), {}, []

        def done() -> bool:
            for source in awaited[:]:
                if self._comm.Iprobe(source, tag, self._status):
                    buffer = np.empty(self._status.Get_count(byte), np.uint8)
                    requests.append(self._comm.Irecv([buffer, byte], source, tag))
                    received[source] = buffer.view(dtype)
                    awaited.remove(source)
            return self._mpi.Request.Testall(requests) and not awaited

        try:
            self._watch(0)  # a rank that was left behind must find out before it acts
            for to, array in outgoing.items():
                requests.append(
                    self._comm.Isend([np.ascontiguousarray(array, dtype), byte], to, tag)
                )
            self._wait(done)
        except (RankLost, self._mpi.Exception) as error:  # a fault-tolerant MPI reports a death
            self._unfinished += requests
            if self._timeout is None:
                raise
            raise RankLost from error
        return received

    @contextmanager
    def watching(self, timeout: float | None) -> Iterator[None]:
        self._timeout = timeout
        try:
            yield
        finally:
            self._timeout = None

    def regroup(self, progress: int) -> int:
        assert self._timeout is not None
        before = self.members
        self.members, progress = self._membership.call_roll(progress, self._timeout / 2)
        self._false_alarms += self.members == before
        return progress

    def leave(self, status: int, last_words: str = "") -> int:
        leaving = self._membership.leave(self.members, _LEAVING_SECONDS)
        if leaving[0] == self.rank:
            super().leave(status, last_words)
        # After Ctrl-C, MPICH's launcher sometimes takes an orderly exit for a crash.
        if len(leaving) == self.size and not self._membership.epoch and status != 130:
            return status
        if leaving[0] != self.rank:
            time.sleep(_LEAVING_SECONDS)  # let the first rank speak
        self._abort(status)

    def _wait(self, done: Callable[[], bool]) -> None:
        """Poll without spinning: a blocking wait would slow a rank that shares the core."""
        start = time.perf_counter()
        while not (done() or done() or done() or done()):
            waited = time.perf_counter() - start
            if waited < 2e-4:
                os.sched_yield()
                continue
            if waited > 1e-2:
                self._watch(waited)
            time.sleep(min(waited / 8, max(1e-3, waited / 100), 1e-2))

    def _watch(self, waited: float) -> None:
        # Half the time-out goes on waiting, half on the roll call. A rank that is only slow would
        # be interrupted for ever, so each call that finds nobody missing doubles the wait.
        if self._timeout is not None and (
            self._membership.is_called() or waited > self._timeout / 2 * 2**self._false_alarms
        ):
            raise RankLost

    def _post(self, notice: np.ndarray) -> None:
        for rank in range(self.size):
            if rank != self.rank:
                with suppress(self._mpi.Exception):
                    self._unfinished.append(self._comm.Isend(notice, rank, _NOTICES))

    def _collect(self) -> Iterator[tuple[int, np.ndarray]]:
        for rank in range(self.size):
            with suppress(self._mpi.Exception):
                while rank != self.rank and self._comm.Iprobe(rank, _NOTICES):
                    notice = np.empty(4, np.int64)
                    self._comm.Recv(notice, rank, _NOTICES)
                    yield rank, notice

    def _abort(self, status: int) -> NoReturn:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.1)  # the launcher drops output that it has not yet read
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI's own report would bury ours
        with suppress(OSError):  # MPICH would leave its shared memory behind
            for file in re.findall(r"/dev/shm/mpich_shm_\w+", Path("/proc/self/maps").read_text()):
                Path(file).unlink(missing_ok=True)
        self._comm.Abort(status)
        os._exit(status)
