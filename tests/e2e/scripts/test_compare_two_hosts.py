"""Between two hosts, scripts/compare.sh accepts a run only if the expected stack carried it."""

import json
from dataclasses import replace

import pytest

from compare import carriers
from compare.carriers import EITHER, MOSTLY_ACCEL, MOSTLY_KERNEL, NO_SHIM, NOT_PRELOADED
from compare.carriers import ONLY_ACCEL, ONLY_KERNEL, TOO_LITTLE, TOO_MUCH
from compare.catalogue import named
from compare.columns import ACCEL, LINUX
from compare.report import as_json, as_text
from compare.testbeds import LINUX_CLIENT
from compare.workload import Load
from lab import LabError
from support.rounds import SETTINGS, carried_round, one_round

pytestmark = pytest.mark.usefixtures("build")

COUNTERS = ("connections_opened", "connections_handed_back", "rx_bytes", "tx_bytes")


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    monkeypatch.delenv("ACCEL_TAKEOVER", raising=False)


@pytest.mark.parametrize(
    "expected, grown, seen_by_shims, complaint",
    (
        (MOSTLY_ACCEL, (75, 1, 300, 450), 0, None),
        (MOSTLY_ACCEL, (74, 0, 400, 600), 0, TOO_LITTLE),
        (MOSTLY_ACCEL, (100, 0, 299, 600), 0, TOO_LITTLE),
        (MOSTLY_ACCEL, (100, 0, 400, 449), 0, TOO_LITTLE),
        (ONLY_ACCEL, (95, 0, 380, 570), 0, None),
        (ONLY_ACCEL, (100, 0, 379, 600), 0, TOO_LITTLE),
        (ONLY_ACCEL, (100, 1, 400, 600), 0, TOO_LITTLE),
        (MOSTLY_KERNEL, (100, 100, 50, 50), 100, None),
        (MOSTLY_KERNEL, (1, 0, 50, 51), 100, TOO_MUCH),
        (MOSTLY_KERNEL, (0, 0, 0, 0), 99, NO_SHIM),
        (ONLY_KERNEL, (0, 0, 0, 0), 100, None),
        (ONLY_KERNEL, (1, 0, 0, 0), 100, TOO_MUCH),
        (EITHER, (100, 0, 400, 600), 100, None),
        (EITHER, (0, 0, 0, 0), 0, NO_SHIM),
        (NOT_PRELOADED, (0, 0, 0, 0), 0, None),
        (NOT_PRELOADED, (0, 0, 0, 1), 0, TOO_MUCH),
    ),
)
def test_each_bound_is_enforced(expected, grown, seen_by_shims, complaint):
    load = Load(10, 1, None, None, connections=100, bytes_to_server=400, bytes_to_client=600)

    fault = carriers.fault(expected, [load], "server", dict(zip(COUNTERS, grown)), seen_by_shims)

    assert (fault and fault.partition(":")[0]) == complaint


def test_short_connections_stay_with_the_kernel_and_their_aim_is_shown():
    result = one_round(named("linux-client-connect-50")[0], (LINUX, ACCEL))

    table = as_text([result], SETTINGS)
    (entry,) = json.loads(as_json([result], SETTINGS))["scenarios"]
    assert entry["accel"]["accel_share"] == entry["accel"]["takeovers"] == 0
    assert entry["figures"]["requests_per_second"]["ratio"]["median"] == entry["ratio"]["median"]
    for text in ("0.0%  kernel only", f"{entry['ratio']['median']:.3f}x  0.95x or more"):
        assert text in table
    assert "Not the default" not in table


def test_busy_connections_on_the_wire_are_taken_over():
    (sample,) = carried_round("wire-echo-50").samples

    assert set(sample.counters) == {"server", "client"}
    assert sample.values["accel_share"] >= MOSTLY_ACCEL.least


@pytest.mark.parametrize("name", ("bystander-redis-get-50", "linux-client-redis-set-64k-8"))
def test_a_run_for_the_kernel_that_accel_carries_is_refused(monkeypatch, name):
    (scenario,) = named(name)
    preloaded = replace(scenario.testbed, accel=LINUX_CLIENT.accel)
    monkeypatch.setenv("ACCEL_TAKEOVER", "eager")

    with pytest.raises(LabError, match=TOO_MUCH):
        one_round(replace(scenario, testbed=preloaded), seconds=0.01)


@pytest.mark.long
@pytest.mark.parametrize(
    "name",
    [
        scenario.name
        for pattern in ("takeover", "wire-iperf3-1", "wire-connect-50", "port-lossy-*")
        for scenario in named(pattern)
    ]
    + ["bottleneck-cubic-1", "delayed-rise-send", "delayed-rise-receive"],
)
def test_default_settings_give_each_scenario_its_expected_carrier(name):
    (sample,) = carried_round(name).samples

    carrier = named(name)[0].testbed.carrier
    most = 1 if carrier.most is None else carrier.most
    assert carrier.least <= sample.values["accel_share"] <= most
