"""Live services as they fail and return. PMUs are simulated.

`python benchmarks/live_failures.py`. It needs Linux, with `ip` and `unshare`.
"""

import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from common import header, row
from live_common import await_joining, disorder, frames_of, missed

from gridest.live.demo.deployment import Deployment

OUTAGE, RECOVERY = 10, 5  # seconds


def ip(*words):
    subprocess.run(["ip", *words], check=True)


def host_of(area):
    return f"10.77.0.{area}"


@contextmanager
def namespaces(areas):
    """One for each area, on one bridge. Yields the command that runs a program in each."""
    with ExitStack() as stack:
        ip("link", "add", "name", "switch", "up", "type", "bridge")
        stack.callback(ip, "link", "delete", "switch")
        for area in areas:
            name, port = f"area{area}", f"port{area}"
            ip("netns", "add", name)
            stack.callback(ip, "netns", "delete", name)
            ip("link", "add", port, "type", "veth", "peer", "name", "eth0", "netns", name)
            ip("link", "set", port, "master", "switch", "up")
            ip("-n", name, "address", "add", f"{host_of(area)}/24", "dev", "eth0")
            ip("-n", name, "link", "set", "eth0", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield {area: ["ip", "netns", "exec", f"area{area}"] for area in areas}


def failures(folder):
    """No meter is faulty, so every finding is false."""
    deployment = Deployment("case118", folder, 4, faults=False, results=True, host=host_of)
    sites, rate = deployment.sites, deployment.simulation.rate
    victim = max(sites, key=lambda area: len(sites[area].neighbours))
    with namespaces(sites) as within, ExitStack() as stack:
        pmus, services = {}, {}

        def start_pmus(area=victim):
            pmus[area] = stack.enter_context(deployment.start_pmus(area, prefix=within[area]))

        def start_service(area=victim):
            services[area] = stack.enter_context(deployment.start_service(area, within[area]))

        def send(children, number):
            return lambda: children[victim].process.send_signal(number)

        def plug(*words):
            # Off the bridge, its packets vanish while its own link stays up.
            return lambda: ip("link", "set", f"port{victim}", *words)

        outages = {
            "Killed, and started again": (send(services, signal.SIGKILL), start_service),
            "Stalled by SIGSTOP": (send(services, signal.SIGSTOP), send(services, signal.SIGCONT)),
            "Cut off": (plug("nomaster"), plug("master", "switch")),
            "Its PMUs stalled": (send(pmus, signal.SIGSTOP), send(pmus, signal.SIGCONT)),
            "Its PMUs killed, and started again": (send(pmus, signal.SIGKILL), start_pmus),
        }
        for area in sites:
            start_pmus(area)
            start_service(area)
        await_joining(deployment, services)
        header(
            f"One of four services of case118 is away for {OUTAGE} s",
            "Failure",
            "frames the others missed",
            "with a false finding",
            "their longest delay",
            "its first frame after",
            "all joint again after",
            "written twice or out of order",
        )
        for name, (begin, end) in outages.items():
            start = time.time()
            begin()
            time.sleep(OUTAGE)
            returned = time.time()
            end()
            time.sleep(RECOVERY)
            await_joining(deployment, services)
            finish = time.time()
            time.sleep(1)
            written = {area: frames_of(site) for area, site in sites.items()}
            others = [frames for area, frames in written.items() if area != victim]
            after = {area: frames[frames.time > returned] for area, frames in written.items()}
            rejoined = max(frames.published[frames.joint].min() for frames in after.values())
            row(
                name,
                f"{sum(missed(frames, start, finish, rate) for frames in others)} of "
                f"{len(others) * (int(finish * rate) - int(start * rate)):,}",
                sum((frames.findings[frames.time > start] > 0).sum() for frames in others),
                f"{max(frames.delay[frames.time > start].max() for frames in others):.2f} s",
                f"{after[victim].published.min() - returned:.2f} s",
                f"{rejoined - returned:.2f} s",
                sum(map(disorder, written.values())),
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--within"]:
        subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)  # for `ip netns`
        failures(Path(sys.argv[2]))
    else:
        # Within namespaces of its own it needs no root, and can leave nothing behind.
        private = "unshare", "--map-root-user", "--net", "--mount"
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run([*private, sys.executable, __file__, "--within", scratch], check=True)
