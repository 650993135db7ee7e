"""A case laid out in a folder as separate operators would have it, with simulated PMUs."""

import json
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gridest.core.files import replacing
from gridest.live.config import Address
from gridest.live.demo import pmus
from gridest.live.demo.child import Child
from gridest.live.demo.plan import plan_pmus
from gridest.live.keys import write_keys
from gridest.power.areas.study import divide, read_study
from gridest.power.inputs.case import load_case
from gridest.power.inputs.formats.area_file import write_parts
from gridest.power.model.parts import Part

LOOPBACK = "127.0.0.1"
Route = Callable[[str, str, Address], tuple[str, int]]


class Site(NamedTuple):
    """One area's service. Its other files are beside `config`, with other suffixes."""

    name: str
    part: Part
    config: Path
    listen: Address
    http: Address
    neighbours: list[str]
    streams: list[pmus.Stream]

    @property
    def url(self) -> str:
        return f"http://{self.http}/"

    @property
    def results(self) -> Path:
        """Its folder of result files, if they were asked for."""
        return self.config.with_name(f"{self.config.stem}-results")


class Deployment:
    """Writes each area's file, keys and configuration. It starts nothing until it is asked to.

    host: the IPv4 address of an area's service and PMUs, by the area's name.
    route: the address that one service dials for another, from the caller's name, the callee's
        name and the address at which the callee listens. It may be that of a relay.
    """

    def __init__(
        self,
        case: Any,
        folder: Path,
        areas: Any = 4,
        *,
        rate: int = 30,
        seed: int = 0,
        faults: bool = True,
        transport: str = "tcp",
        results: bool = False,
        host: Callable[[str], str] = lambda area: LOOPBACK,
        route: Route = lambda caller, callee, address: address,
    ) -> None:
        self.folder = folder.absolute()
        self.case = load_case(case)
        self.meters, self.simulation = plan_pmus(self.case, rate, seed, faults)
        self.study = read_study(self.case, self.meters, "ac", seed, "auxiliary")
        parts = divide(self.study, areas, None, centralized=False)
        paths = write_parts(parts, True, self.folder)

        # Ports are held until all are chosen and `route` has opened its own, so that all differ.
        with ExitStack() as held:

            def free_address(area: str) -> Address:
                holder = held.enter_context(socket.socket())
                holder.bind((LOOPBACK, 0))
                return Address(host(area), holder.getsockname()[1])

            self.sites = {
                part.name: self._site(part, path, transport, free_address)
                for part, path in zip(parts, paths, strict=True)
            }
            for site in self.sites.values():
                if not site.config.with_suffix(".key").exists():
                    write_keys(site.config.with_suffix(""))
                _write(site.config, self._configuration(site, results, route).encode())

        streams = [stream for site in self.sites.values() for stream in site.streams]
        _write(self.folder / pmus.STREAMS_FILE, msgspec.json.encode(streams))
        self.simulation.save(self.folder / pmus.SIMULATION_FILE)

    def start_service(self, area: str, prefix: Sequence[str] = ()) -> Child:
        """Start `gridest serve`. See `Child` for `prefix`."""
        config = self.sites[area].config
        return Child("gridest", ["serve", config], config.with_suffix(".log"), prefix)

    def start_pmus(self, *areas: str, prefix: Sequence[str] = ()) -> Child:
        """Start one process for the PMUs of these areas, or of all."""
        return Child(pmus.__name__, [self.folder, *areas], self.folder / "pmus.log", prefix)

    def site_of(self, channel: int) -> Site:
        """The one that is sent this channel of the simulation."""
        row = self.simulation.rows[0, channel]
        return next(site for site in self.sites.values() if row in site.part.meters.rows.number)

    def _site(
        self, part: Part, path: Path, transport: str, free_address: Callable[[str], Address]
    ) -> Site:
        name, links = part.name, part.layout.links
        others = links[:, ::-1][links == part.area]
        channels = np.flatnonzero(np.isin(self.simulation.rows[0], part.meters.rows.number))
        streams = [
            pmus.Stream(name, id, free_address(name), transport, stations)
            for id, stations in enumerate(pmus.into_streams(self.simulation, channels), 1)
        ]
        listen, http = free_address(name), free_address(name)
        neighbours = [part.layout.names[area] for area in others]
        return Site(name, part, path.with_suffix(".toml"), listen, http, neighbours, streams)

    def _configuration(self, site: Site, results: bool, route: Route) -> str:
        more = {"out": site.results.name} if results else {}
        stem = site.config.stem
        tables = [
            _table(
                "# Written by `gridest demo`. The PMUs are simulated.",
                area=f"{stem}.npz",
                key=f"{stem}.key",
                rate=self.simulation.rate,
                listen=str(site.listen),
                http=str(site.http),
                **more,
            )
        ]
        for other in (self.sites[name] for name in site.neighbours):
            address = str(Address(*route(site.name, other.name, other.listen)))
            heading = f"[neighbours.{_literal(other.name)}]"
            tables.append(_table(heading, address=address, key=f"{other.config.stem}.pub"))
        for _, id, at, transport, _ in site.streams:
            tables.append(
                _table("[[feeds]]", type="c37.118", address=str(at), id=id, transport=transport)
            )
        return "\n".join(tables)


def _literal(value: object) -> str:
    """JSON spells strings and numbers as TOML does."""
    return json.dumps(value, ensure_ascii=False)


def _table(heading: str, **keys: object) -> str:
    return heading + "\n" + "".join(f"{key} = {_literal(value)}\n" for key, value in keys.items())


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
