"""Debian's memcached under memcaslap."""

import itertools
import re
from dataclasses import dataclass

from lab import LabError, Pair

from .workload import Load, accelerated, request_count, warm_up

PORT = 11211
# memcaslap's default key, and a value so small that the cost is the request's, not the bytes'.
KEY_BYTES, VALUE_BYTES = 64, 32


def _percentile(histogram: str, fraction: float) -> int:
    """Reads memcaslap's histogram, which counts the latencies below each power of two.

    Each row starts with the exponent of its first column.
    """
    counts = {
        int(first) + column: int(count)
        for first, row in re.findall(r"(\d+):(.*)", histogram)
        for column, count in enumerate(row.split())
    }
    wanted = fraction * sum(counts.values())
    totals = zip(counts, itertools.accumulate(counts.values()))
    return next(1 << power for power, total in totals if total >= wanted)


@dataclass(frozen=True)
class Memcached:
    connections: int

    @property
    def description(self) -> str:
        return f"memcached, 90% get and 10% set, {self.connections} connections"

    @property
    def caveat(self) -> str:
        return "memcaslap rounds latencies up to a power of two."

    def prepare(self, pair: Pair) -> float:
        server = pair.server
        options = f"--user=nobody --threads=1 --memory-limit=1024 --listen={server.address}:{PORT}"
        server.start(["/usr/bin/memcached", *options.split()], shim=accelerated(server))
        server.wait_for_listener(PORT)
        return warm_up(self, pair)

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        count = request_count(self.connections, seconds, rate)
        # memcaslap measures latency only when -S asks for periodic reports.
        load = f"-T 1 -c {self.connections} -x {count} -X {VALUE_BYTES} -w 1k -S 1h"
        output = pair.client.run(
            ["/usr/bin/memcaslap", "-s", f"{pair.server.address}:{PORT}", *load.split()],
            shim=accelerated(pair.client),
            timeout=30 + 10 * seconds,
        )
        result = re.search(
            r"Total Statistics \(.*Log2 Dist:(?P<histogram>.*?)\n\n.*get_misses: 0\n"
            r".*Ops: (?P<requests>\d+) TPS: (?P<rate>[1-9]\d*)",
            output,
            re.S,
        )
        if not result:
            raise LabError(f"memcaslap printed no result, or missed a key:\n{output}")
        requests = int(result["requests"])
        return Load(
            requests=requests,
            seconds=requests / int(result["rate"]),
            p50_us=_percentile(result["histogram"], 0.5),
            p99_us=_percentile(result["histogram"], 0.99),
            connections=self.connections,
            bytes_to_server=requests * KEY_BYTES,
            bytes_to_client=requests * len("STORED\r\n"),
        )
