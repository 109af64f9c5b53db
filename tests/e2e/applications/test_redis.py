"""Debian's Redis, unmodified."""

import random
import re

import pytest

from support.ends import MIB, make_ends

REDIS_PORT = 6379
# Around one segment's payload, Redis's 16 KiB buffers, and far beyond both.
VALUE_SIZES = (1, 2, 100, 1447, 1448, 1449, 16383, 16384, 65537, MIB + 1)


class Redis:
    def __init__(self, server, client):
        self.server, self.client = server, client
        self.process = server.host.start(
            ["redis-server", "--protected-mode", "no", "--save", ""], shim=server.accel
        )
        server.host.wait_for_listener(REDIS_PORT)

    def run(self, tool, arguments):
        """`arguments` pass through a shell."""
        line = f"exec {tool} -h {self.server.host.address} {arguments}"
        return self.client.host.run(["sh", "-c", line], shim=self.client.accel, timeout=60)

    def assert_all_carried_and_stop(self):
        """Redis's own counts of connections and bytes are the measure of accel's."""
        info = dict(re.findall(r"(\w+):(\d+)\s", self.run("redis-cli", "info stats")))
        for end, inward, outward in ((self.server, "rx", "tx"), (self.client, "tx", "rx")):
            if end.accel:
                stats = end.host.stats()
                assert stats["connections_opened"] == int(info["total_connections_received"])
                assert stats["connections_handed_back"] == 0
                assert stats[f"{inward}_bytes"] == int(info["total_net_input_bytes"])
                assert stats[f"{outward}_bytes"] > int(info["total_net_output_bytes"])
        assert self.process.stop() == 0


@pytest.fixture(params=["memif accel-accel", "tc accel-accel", "tc accel-linux"])
def redis(lab, request):
    return Redis(*make_ends(lab, *request.param.split()))


def test_get_returns_what_was_set(redis):
    chance = random.Random(1)
    values = [chance.randbytes(size).hex()[:size] for size in VALUE_SIZES * 3]
    commands = [f"SET key{number} {value}\n" for number, value in enumerate(values)]
    commands += [f"GET key{number}\n" for number in range(len(values))]
    (redis.client.host.directory / "commands").write_text("".join(commands))

    replies = redis.run("redis-cli", "< commands").splitlines()

    assert replies == ["OK"] * len(values) + values
    redis.assert_all_carried_and_stop()


@pytest.mark.parametrize("pipeline", (1, 16))
def test_no_request_of_fifty_clients_is_lost_or_repeated(redis, pipeline):
    redis.run("redis-benchmark", f"-q -c 50 -n 32000 -P {pipeline} INCR counter")

    assert redis.run("redis-cli", "GET counter") == "32000\n"
    redis.assert_all_carried_and_stop()
