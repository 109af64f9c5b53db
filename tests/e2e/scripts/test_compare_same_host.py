"""The same-host scenarios of scripts/compare.sh say truly who carried their traffic."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from compare import direct, steady
from compare.catalogue import named
from compare.columns import ACCEL, LINUX, UNIX_SOCKET
from compare.measure import CPU
from compare.nginx import ONE_LEG_DIRECT, NginxProxy
from compare.report import as_json, as_text
from compare.workload import ALL_KERNEL, MAYBE_HANDED_BACK, MOSTLY_DIRECT, MOSTLY_KERNEL, Load
from lab import LabError, Pair
from support.rounds import SETTINGS, carried_round, one_round

pytestmark = pytest.mark.usefixtures("build")


@pytest.fixture
def eager(monkeypatch):
    """By default the shim hands connections back when CPUs are short, which fails a busy load."""
    monkeypatch.setenv("ACCEL_TAKEOVER", "eager")


def test_tables_and_json_show_the_share_in_rings(eager):
    result = carried_round("same-host-redis-get-50", (LINUX, ACCEL, UNIX_SOCKET), "ring_share")

    table = as_text([result], SETTINGS)
    (entry,) = json.loads(as_json([result], SETTINGS))["scenarios"]
    (run,) = entry["accel"]["runs"]
    counted, load = run["counters"]["host"], run["load"]
    total = max(counted["rx_bytes"], load["bytes_to_server"] + load["bytes_to_client"])
    assert entry["accel"]["ring_share"] == counted["direct_ring_bytes"] / total
    assert "Not the default: ACCEL_TAKEOVER=eager" in table
    linux, accel, unix = (entry[column.key]["requests_per_second"] for column in result.columns)
    assert entry["figures"]["requests_per_second"]["ratio"]["median"] == accel / linux
    for text in (f"{entry['accel']['ring_share']:.1%}", f"{accel / linux:.3f}x", f"{unix:,.0f}"):
        assert text in table


def test_pgbench_is_carried_and_leaves_no_shared_memory(eager):
    segments = Path("/proc/sysvipc/shm").read_text()

    assert carried_round("same-host-pgbench-8").medians(ACCEL)["takeovers"] > 0
    assert Path("/proc/sysvipc/shm").read_text() == segments


@pytest.mark.long
@pytest.mark.parametrize("name", ("proxy-keepalive-50", "iperf3-1", "one-cpu-*"))
def test_other_busy_scenarios_are_carried(eager, name):
    assert carried_round(f"same-host-{name}").medians(ACCEL)["takeovers"] > 0


@pytest.mark.long
def test_a_mixed_scenario_sees_a_takeover():
    assert carried_round("same-host-proxy-close-50").medians(ACCEL)["takeovers"] > 0


@pytest.mark.long
def test_connections_of_twenty_requests_are_mostly_the_kernels():
    assert carried_round("same-host-connect-50-x20").medians(ACCEL)["direct_share"] < 0.5


def test_short_connections_stay_with_the_kernel_beside_busy_ones(monkeypatch):
    monkeypatch.setattr(steady, "MOSTLY_DIRECT", MAYBE_HANDED_BACK)  # as when CPUs are short

    (sample,) = carried_round("same-host-connect-50-beside-busy").samples

    short = sample.details["load"]
    assert short["client_shim"]["connections_kernel"] >= short["requests"] > 0
    assert short["client_shim"]["connections_accelerated"] == 0
    assert short["beside"]["client_shim"]["connections_accelerated"] > 0
    assert sample.values["requests_per_second"] == short["requests"] / short["seconds"]


def test_a_fixed_rate_has_no_ratio_of_throughput():
    result = carried_round("same-host-echo-rate-5k", (LINUX, ACCEL))

    (entry,) = json.loads(as_json([result], SETTINGS))["scenarios"]
    assert "ratio" not in entry
    assert entry["figures"][CPU]["ratio"]["median"] == entry["accel"][CPU] / entry["linux"][CPU]


def test_slow_connections_stay_with_the_kernel_and_the_daemons_are_weighed():
    (scenario,) = named("same-host-slow-10000")
    fewer = replace(scenario.experiment, workload=steady.SlowCrowd(500, rate=2000))

    (sample,) = one_round(replace(scenario, experiment=fewer)).samples

    assert sample.details["load"]["client_shim"]["connections_kernel"] == 500
    assert sample.values["takeovers"] == 0
    # The kernel's part is the whole machine's, so other work can give it any value.
    parts = ("programs", "daemons", "kernel")
    programs, daemons, kernel = (sample.values[f"{part}_mib"] for part in parts)
    assert min(programs, daemons) > 0
    assert sample.values["memory_mib"] == pytest.approx(programs + daemons + kernel)


def test_short_connections_that_are_taken_over_are_refused(eager):
    with pytest.raises(LabError, match=direct.TOO_MUCH):
        one_round(named("same-host-connect-50")[0])


@pytest.mark.parametrize(
    "share, opened, carried, complaint",
    (
        (MOSTLY_DIRECT, 2, 500, None),
        (MOSTLY_DIRECT, 2, 499, direct.TOO_LITTLE),
        (MOSTLY_KERNEL, 2, 500, None),
        (MOSTLY_KERNEL, 0, 0, None),
        (MOSTLY_KERNEL, 2, 501, direct.TOO_MUCH),
        (ONE_LEG_DIRECT, 0, 0, direct.TOO_LITTLE),
        (ONE_LEG_DIRECT, 2, 1000, direct.TOO_MUCH),
        (ALL_KERNEL, 0, 0, None),
        (ALL_KERNEL, 2, 0, direct.TOO_MUCH),
    ),
)
def test_each_bound_on_the_direct_share_is_enforced(share, opened, carried, complaint):
    shim = {"connections_accelerated" if opened else "connections_kernel": 1}
    load = Load(10, 1, None, None, 1, 400, 600, direct=share, client_shim=shim)

    fault = direct.fault([load], {"connections_opened": opened, "rx_bytes": carried})

    assert (fault and fault.partition(":")[0]) == complaint


@pytest.mark.parametrize("keep_alive", (True, False))
def test_proxy_connects_for_each_request_only_without_keep_alive(lab, keep_alive):
    host = lab.host("alone")

    NginxProxy(5, keep_alive).prepare(Pair(host, host))

    # The warm-up has 500 requests.
    assert (host.kernel_counter("TcpActiveOpens") < 500) == keep_alive


def test_a_load_that_may_stay_with_the_kernel_must_still_have_run_under_the_shim():
    load = Load(10, 1, None, None, 1, 400, 600, direct=MOSTLY_KERNEL, client_shim={})

    fault = direct.fault([load], {"connections_opened": 0, "rx_bytes": 0})

    assert fault.startswith("the client did not run under the shim")
