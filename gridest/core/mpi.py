"""The MPI transport: the only module that imports mpi4py."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike
from threadpoolctl import threadpool_limits

from gridest.core.errors import InputError
from gridest.core.transport import Transport, launched


def _load_mpi() -> Any:
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        os.environ.setdefault("MPI4PY_LIBMPI", "libmpi.so.40")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            "no MPI library was found for this launcher: use the mpirun that is installed beside "
            "gridest, or set MPI4PY_LIBMPI to your launcher's library"
        ) from error
    if MPI.COMM_WORLD.size != launched()[1]:
        raise InputError(
            f"the launcher started {launched()[1]} ranks but the MPI library sees "
            f"{MPI.COMM_WORLD.size}, so they do not belong together: use the mpirun that is "
            "installed beside gridest, or set MPI4PY_LIBMPI to your launcher's library"
        )
    return MPI


class MpiTransport(Transport):
    """Point-to-point messages between ranks, with waits that leave the core to others."""

    def __init__(self) -> None:
        self._mpi = _load_mpi()
        self._comm = self._mpi.COMM_WORLD
        super().__init__(self._comm.rank, self._comm.size)
        self._status = self._mpi.Status()
        threadpool_limits(1)
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        report = sys.excepthook

        def report_and_abort(*error: Any) -> None:
            report(*error)
            self.abort(1)  # or the other ranks would wait for ever

        sys.excepthook = report_and_abort

    def abort(self, status: int) -> NoReturn:
        """End every rank now."""
        sys.stdout.flush()
        sys.stderr.flush()
        self._comm.Abort(status)
        os._exit(status)

    def swap(
        self, outgoing: Mapping[int, np.ndarray], sources: Iterable[int], dtype: DTypeLike = float
    ) -> dict[int, np.ndarray]:
        byte = self._mpi.BYTE
        requests = [
            self._comm.Isend([np.ascontiguousarray(array, dtype), byte], to, 1)
            for to, array in outgoing.items()
        ]
        awaited, received = list(sources), {}

        def done() -> bool:
            for source in awaited[:]:
                if self._comm.Iprobe(source, 1, self._status):
                    buffer = np.empty(self._status.Get_count(byte), np.uint8)
                    requests.append(self._comm.Irecv([buffer, byte], source, 1))
                    received[source] = buffer.view(dtype)
                    awaited.remove(source)
            return self._mpi.Request.Testall(requests) and not awaited

        self._wait(done)
        return received

    def _wait(self, done: Callable[[], bool]) -> None:
        """Poll without spinning: a blocking wait would slow a rank that shares the core."""
        start = time.perf_counter()
        while not any(done() for _ in range(4)):
            waited = time.perf_counter() - start
            if waited < 2e-4:
                os.sched_yield()
            else:
                time.sleep(min(waited / 8, 1e-3))
