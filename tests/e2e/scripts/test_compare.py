"""scripts/compare.sh reports what it measured, and refuses to report anything else."""

import contextlib
import json
import math
import os
import select
import signal
import socket
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from compare import scheduling
from compare.against import Against
from compare.catalogue import named
from compare.echo import start_server
from compare.measure import Sample, Settings
from compare.neighbour import SPIN
from compare.ratios import interval
from compare.report import as_text
from compare.scenario import Result
from compare.studies import profile
from lab import REPOSITORY, wait_for
from support import cgroups, procfs

SCENARIOS = [
    "wire-redis-get-50",
    "wire-memcached-50",
    "wire-nginx-50",
    "linux-client-redis-set-1",
]
BRIEFLY = ("--rounds", "1", "--seconds", "0.1")
RATIOS_OF = {"throughput": "requests_per_second", "server_cpu": "server_cpu_us_per_request"}
PORT = 7000

# A shim that only writes its counters.
ELIDES_ONE_PAGE = r"""
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
__attribute__((destructor)) static void report(void)
{
    fprintf(fopen(getenv("ACCEL_STATS"), "a"), "{\"pid\": %d, \"bytes_elided\": 4096}\n", getpid());
}
"""


@pytest.fixture
def compare(lab):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the comparison needs two CPUs")
    started = []

    def start(*arguments, build=lab.build.acceld.parent, takeover="eager"):
        """A test's runs are too short for the default rule to take connections over reliably."""
        settings = (f"ACCEL_BUILD={build}", f"ACCEL_TAKEOVER={takeover}")
        command = ["env", *settings, REPOSITORY / "scripts/compare.sh", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, text=True, process_group=0, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.wait(60)


def namespaces(process):
    return [path.name for path in Path("/run/netns").glob(f"lab{process.pid}-*")]


def programs(process):
    """The name of each process on its test hosts, by pid."""
    found = {}
    for namespace in namespaces(process):
        listing = subprocess.run(["ip", "netns", "pids", namespace], capture_output=True)
        found |= {pid: procfs.name(pid) for pid in map(int, listing.stdout.split())}
    return found


def hollow_build(lab, source=""):
    """The real programs, with a shim made from `source`."""
    hollow = lab.directory / "hollow"
    hollow.mkdir()
    for path in (lab.build.acceld, lab.build.accelctl, lab.build.acceld.parent / "tests"):
        (hollow / path.name).symlink_to(path)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", hollow / "libaccel.so"]
    subprocess.run(command, input=source, text=True, check=True)
    return hollow


def test_lab_processes_are_in_different_scheduler_groups(build):
    autogroups = Path("/proc/sys/kernel/sched_autogroup_enabled")
    if not autogroups.exists() or autogroups.read_text() != "1\n":
        pytest.skip("the lab's scheduler groups need kernel.sched_autogroup_enabled=1")
    if not cgroups.in_root_of_cpu_controller():
        pytest.skip("the lab's scheduler groups need the root cgroup of the CPU controller")

    assert scheduling.lab_separates_groups(min(os.sched_getaffinity(0)))


def test_tasks_of_one_launcher_are_found_to_share_a_group(lab):
    host = lab.host("alone", min(os.sched_getaffinity(0)))
    usual = host.start(["sh", "-c", '"$@" & echo $! >&2; exec "$@"', "sh", *SPIN])
    wait_for(lambda: usual.output.count("spinning") == 2, "both to spin")

    assert not scheduling.in_different_groups(usual.pid, int(usual.errors))


def test_table_and_json_agree(lab, compare):
    saved = lab.directory / "figures.json"
    process = compare(*SCENARIOS, "--rounds", "1", "--seconds", "0.2", "--json", saved)
    table, errors = process.communicate(timeout=120)

    assert process.returncode == 0, errors
    assert "virtual" in table and "Not the default: ACCEL_TAKEOVER=eager" in table
    document = json.loads(saved.read_text())
    separate = document["settings"]["separate_scheduler_groups"]
    assert (scheduling.APART in table, scheduling.TOGETHER in table) == (separate, not separate)
    entries = document["scenarios"]
    assert [entry["name"] for entry in entries] == SCENARIOS
    for entry in entries:
        linux, accel = (entry[stack]["requests_per_second"] for stack in ("linux", "accel"))
        assert entry["ratio"]["median"] == pytest.approx(accel / linux)
        for figure in (f"{linux:,.0f}", f"{accel:,.0f}", f"{accel / linux:.2f}x"):
            assert figure in table
        assert entry["linux"]["runs"][0]["counters"] == {}
        assert 0 < entry["accel"]["p50_us"] <= entry["accel"]["p99_us"]
    assert namespaces(process) == []


def figures_of(lab, compare, *arguments, **options):
    """Returns the table, and each scenario's entry."""
    saved = lab.directory / "figures.json"
    process = compare(*arguments, *BRIEFLY, "--json", saved, **options)
    table, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert namespaces(process) == []
    for place in ("/dev/shm", "/var/tmp", tempfile.gettempdir()):
        assert list(Path(place).glob(f"lab{process.pid}-*")) == []
    return table, json.loads(saved.read_text())["scenarios"]


def medians(entry, stack):
    return {key: row[stack]["median"] for key, row in entry["figures"].items() if stack in row}


def test_each_request_has_a_connection_of_its_own(lab, compare):
    _, (entry,) = figures_of(lab, compare, "wire-connect-50")

    (run,) = entry["accel"]["runs"]
    assert run["load"]["connections"] >= run["load"]["requests"] > 50
    assert min(counted["connections_opened"] for counted in run["counters"].values()) > 25


def test_large_and_pipelined_requests_are_counted_as_they_were_sent(lab, compare):
    names = ("wire-echo-64k-8", "wire-redis-pipeline-50")
    _, entries = figures_of(lab, compare, *names)

    echo, piped = (entry["accel"]["runs"][0] for entry in entries)
    assert echo["counters"]["client"]["rx_bytes"] > 65536 * echo["load"]["requests"] > 0
    # Each reply to a GET has 9 bytes.
    assert piped["load"]["bytes_to_client"] > 9 * piped["load"]["requests"] > 0
    assert piped["load"]["requests"] % 16 == 0


def test_bystanders_and_neighbours_are_what_they_are_said_to_be(lab, compare):
    names = ("bystander-redis-get-50", "wire-redis-get-50-bursts")
    _, (bystander, disturbed) = figures_of(lab, compare, *names)

    (run,) = bystander["accel"]["runs"]
    assert run["counters"]["server"]["connections_opened"] == 0 < run["load"]["requests"]
    for stack in ("linux", "accel"):
        assert 0 < disturbed[stack]["runs"][0]["load"]["neighbour_share"] < 0.5


def test_idle_connections_are_all_open_and_weighed(lab, compare):
    table, (entry,) = figures_of(lab, compare, "wire-idle-8000", "--columns", "accel")

    (sample,) = entry["samples"]
    assert 0.95 * 8001 <= sample["counters"]["server"]["connections_opened"] <= 8001
    sizes = medians(entry, "accel")
    parts = [sizes[f"{part}_bytes"] for part in ("shared", "daemons", "programs")]
    assert sizes["server_bytes"] == pytest.approx(sum(parts))
    assert min(parts) > 64
    assert f"{sizes['server_bytes']:,.0f}" in table
    assert "ratio" not in entry


def test_unserved_programs_are_compared_match_by_match(lab, compare):
    table, entries = figures_of(lab, compare, "unserved-redis", "unserved-start")

    for entry in entries:
        linux = [sample for sample in entry["samples"] if sample["stack"] == "linux"]
        accel = [sample for sample in entry["samples"] if sample["stack"] == "accel"]
        assert [s["counters"]["shim"]["connections_accelerated"] for s in accel] == [0, 0]
        assert [s["counters"] for s in linux] == [{}, {}]
        rates = [[s["values"]["requests_per_second"] for s in side] for side in (accel, linux)]
        ratios = sorted(ours / theirs for ours, theirs in zip(*rates))
        assert [entry["ratio"]["min"], entry["ratio"]["max"]] == pytest.approx(ratios)
        assert f"{entry['ratio']['median']:.3f}x" in table


@pytest.mark.parametrize("count, ranks", ((1, (1, 1)), (8, (1, 8)), (9, (2, 8)), (100, (40, 61))))
def test_confidence_interval_has_the_ranks_of_the_sign_test(count, ranks):
    assert interval(range(count, 0, -1)) == ranks


def test_profile_finds_each_part_where_it_runs(lab, compare):
    _, (entry,) = figures_of(lab, compare, "--profile", "wire-echo-50")
    _, (one_host,) = figures_of(lab, compare, "--profile", "same-host-connect-50", takeover="")

    linux, accel = medians(entry, "linux"), medians(entry, "accel")
    for parts in (linux, accel):
        at_server = [us for key, us in parts.items() if key.startswith("server_")]
        assert sum(at_server) == pytest.approx(parts["request_us"])
    assert linux["server_kernel_us"] > 0
    for part in ("shim", "fast_path", "port"):
        assert linux[f"server_{part}_us"] == 0 < accel[f"server_{part}_us"]
    alone = medians(one_host, "accel")
    assert alone["server_fast_path_us"] == alone["client_fast_path_us"] == 0
    assert alone["server_kernel_us"] + alone["client_kernel_us"] > 0


def test_profile_knows_where_the_sources_are():
    for path in (*profile.WAITING_SOURCES, profile.PORT_SOURCES[0]):
        assert (REPOSITORY / path).exists()


def test_fast_path_alone_counts_its_packets(lab):
    def run(options):
        program = lab.build.bench_program("fastpath-alone")
        return json.loads(subprocess.check_output([program, "--run-ms", "10", *options.split()]))

    echo, stream = run("--flows 100"), run("--stream 1")

    assert echo["packets_to_client"] == echo["requests"] == echo["bytes_to_server"] / 64 > 0
    assert 1400 < stream["bytes_to_server"] / stream["packets_to_server"] < 1460
    assert min(echo["server_ns_per_packet"], stream["client_ns_per_packet"]) > 0


def test_chart_is_drawn_from_stored_figures(lab, compare):
    saved, drawn = lab.directory / "figures.json", lab.directory / "chart.svg"
    ratios = {"wire-echo-50": 4.0, "wire-connect-50": 0.25, "wire-iperf3-1": 2.0}
    entries = [
        {"name": name, "workload": f"<{name}> & co", "ratio": dict(median=x, min=x / 2, max=2 * x)}
        for name, x in ratios.items()
    ]
    about = {"machine": {"cpu": "Z80", "kernel": "1"}, "note": "virtual", "settings": {"rounds": 2}}
    saved.write_text(json.dumps(about | {"scenarios": entries}))

    assert compare("--from", saved, "--svg", drawn, "wire-echo-50", "wire-connect-50").wait(60) == 0

    svg = ElementTree.parse(drawn)
    texts = {text.text: text for text in svg.iterfind("{*}text")}
    assert {"<wire-echo-50> & co", "4.0×", "0.25×", "2.0 to 8.0", "virtual"} <= set(texts)
    assert "<wire-iperf3-1> & co" not in texts
    gain, loss = (svg.find(f"{{*}}rect[@class='{kind}']") for kind in ("gain", "loss"))
    one = pytest.approx(float(texts["Linux"].get("x")), abs=0.2)
    assert float(gain.get("x")) == one == float(loss.get("x")) + float(loss.get("width"))
    assert gain.get("width") == loss.get("width")


@pytest.mark.parametrize("stored", ("", "[]", '{"scenarios": [{}]}', '{"scenarios": []}'))
def test_chart_refuses_other_files(lab, compare, stored):
    saved, drawn = lab.directory / "figures.json", lab.directory / "chart.svg"
    saved.write_text(stored)
    process = compare("--from", saved, "--svg", drawn)
    _, errors = process.communicate(timeout=60)

    assert process.returncode == 1
    assert f"cannot draw {saved}" in errors
    assert not drawn.exists()


def test_elision_tables_and_json_agree(lab, compare):
    saved = lab.directory / "figures.json"
    process = compare("elide-echo-64k", "grid-redis-aof-128k", *BRIEFLY, "--json", saved)
    table, errors = process.communicate(timeout=120)

    assert process.returncode == 0, errors
    echo, redis = json.loads(saved.read_text())["scenarios"]
    assert "linux_no_purge" in redis and "linux_no_purge" not in echo
    for entry in (echo, redis):
        for comparison in entry["comparisons"]:
            ours, base = entry[comparison["column"]], entry[comparison["over"]]
            for ratio, figure in RATIOS_OF.items():
                assert comparison[ratio]["median"] == pytest.approx(ours[figure] / base[figure])
                assert f"{ours[figure] / base[figure]:.2f}x" in table
            assert f"{ours['server_cpu_us_per_request']:,.1f}" in table
        assert entry["ratio"]["median"] > 0
        (run,) = entry["accel"]["runs"]
        assert run["shim_counters"]["rx_bytes"] >= run["load"]["bytes_to_server"] / 2 > 0
        assert run["client_shim_counters"]["bytes_sent_by_reference"] > 0
        assert entry["accel"]["copies_elided"] == 0
        assert f"{entry['linux_elide']['copies_elided']:.2f}" in table
    assert 0 < echo["linux_elide"]["share_elided"] <= 1
    assert namespaces(process) == []
    assert list(Path("/dev/shm").glob(f"lab{process.pid}-*")) == []


def test_persistence_charges_the_digest_to_the_log(lab, compare):
    options = "--columns linux,log-reference --connections 8 --log-size 32".split()
    table, (entry,) = figures_of(lab, compare, "persist-256k", *options)

    linux, log = entry["linux"], entry["log_reference"]
    (run,) = log["runs"]
    shim, load = run["shim_counters"], run["load"]
    assert shim["log_bytes_copied"] + shim["log_bytes_referenced"] == run["file_bytes"]
    assert load["connections"] == 8
    assert log["log_turnovers"] == load["requests"] / 128
    assert log["seconds"] > log["catch_up_seconds"] > 0 == linux["catch_up_seconds"]
    ratio = load["requests"] / log["seconds"] / linux["requests_per_second"]
    assert entry["ratio"]["median"] == pytest.approx(ratio)
    ceiling = entry["disk"]["megabytes_per_second"]["buffered"]["median"]
    for text in (f"{ratio:.2f}x", f"{ceiling:,.0f} MB/s", "emulated", "virtual"):
        assert text in table


def test_persistence_refuses_a_disk_in_memory(lab, compare):
    process = compare("persist-8k", "--disk", lab.memory_directory())
    table, errors = process.communicate(timeout=60)

    assert (process.returncode, table) == (1, "")
    assert "is on tmpfs" in errors


@pytest.mark.parametrize(
    "arguments, complaint",
    (
        ("wire-redis-get-1", "accel did not carry the traffic"),
        ("elide-echo-64k --columns accel", "accel did not carry the traffic"),
        ("elide-echo-64k --columns linux-elide", "did not run under the shim"),
        ("linux-client-idle-redis --columns accel", "accel did not carry the traffic"),
        ("unserved-mixed", "did not run under the shim"),
        ("same-host-echo-50", "accel did not carry the traffic"),
        ("same-host-connect-50", "did not run under the shim"),
        ("linux-client-connect-50", "did not run under the shim"),
    ),
    ids=("wire", "elision", "no counters", "idle", "unserved", "busy", "short", "kernel's"),
)
def test_fails_when_the_shim_did_nothing(lab, compare, arguments, complaint):
    process = compare(*arguments.split(), *BRIEFLY, build=hollow_build(lab))
    table, errors = process.communicate(timeout=120)

    assert process.returncode == 1
    assert complaint in errors
    assert table == ""


def test_two_builds_are_compared_in_the_order_a_b_b_a(lab, compare):
    saved = lab.directory / "figures.json"
    options = ("--against", lab.build.directory, "--rounds", "2", "--seconds", "0.1")
    process = compare("wire-echo-50", *options, "--json", saved)
    table, errors = process.communicate(timeout=120)

    assert process.returncode == 0, errors
    (entry,) = json.loads(saved.read_text())["scenarios"]
    assert [sample["build"] for sample in entry["samples"]] == ["other", "this", "this", "other"]
    assert all(sample["counters"]["server"]["rx_bytes"] for sample in entry["samples"])
    a1, b1, b2, a2 = (sample["values"]["requests_per_second"] for sample in entry["samples"])
    ratio = entry["figures"]["requests_per_second"]["ratio"]
    assert (ratio["median"], ratio["count"]) == (pytest.approx((b1 + b2) / (a1 + a2)), 1)
    assert f"{ratio['median']:.3f}x (too few samples)" in table


def test_interval_between_builds_is_that_of_their_samples(build):
    scenario = named("wire-echo-50")[0]
    result = Result(replace(scenario, experiment=Against(scenario.experiment, build)))
    other, this = result.columns
    for rate in range(91, 103):
        for column, value in ((other, 90), (this, rate), (this, rate), (other, 110)):
            result.samples.append(Sample(column, {"requests_per_second": value}))

    assert "0.965x (0.930 to 1.000)" in as_text([result], Settings((0, 1), 24, 0.5, True))


@pytest.mark.parametrize(
    "scenario, complaint",
    (("wire-redis-get-1", "did not carry"), ("unserved-mixed", "did not run under the shim")),
)
def test_the_other_build_is_really_run(lab, compare, scenario, complaint):
    process = compare(scenario, "--against", hollow_build(lab), "--rounds", "2", "--seconds", "0.1")
    table, errors = process.communicate(timeout=120)

    assert (process.returncode, table) == (1, "")
    assert complaint in errors


def test_fails_when_copies_were_not_elided_and_keeps_earlier_figures(lab, compare):
    arguments = ["elide-redis-small", "elide-echo-64k", "--columns", "linux-elide", *BRIEFLY]
    process = compare(*arguments, build=hollow_build(lab, ELIDES_ONE_PAGE))
    table, errors = process.communicate(timeout=120)

    assert process.returncode == 1
    assert "did not elide the copies" in errors
    assert "elide-redis-small" in table and "elide-echo-64k" not in table


@pytest.mark.parametrize("sending", ("", "--recycle 1", "--sendfile 1"))
def test_load_client_finds_one_wrong_byte(lab, sending):
    """The fault comes well after the start, where every reply is checked anyway."""
    host, size = lab.host("alone"), 100_000
    with host.entered():
        listener = socket.create_server((host.address, PORT))
    options = f"--size {size} --check-every 4 --warm-up-ms 0 --run-ms 20000 {sending}".split()
    client = host.start([lab.build.bench_program("load-client"), *options, host.address, PORT])

    listener.settimeout(20)
    with listener, listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
        for number in range(200):
            message = bytearray(peer.recv(size, socket.MSG_WAITALL))
            if not message:
                break
            message[77_777] ^= number >= 20
            peer.sendall(message)

    assert client.wait() == 1
    assert number >= 20
    assert f"wrong byte at 77777 of a reply of {size}" in client.errors


def test_load_client_finds_pipelined_replies_out_of_order(lab):
    host = lab.host("alone")
    with host.entered():
        listener = socket.create_server((host.address, PORT))
    options = "--size 8 --keys 2 --gets 100 --pipeline 1".split()
    client = host.start([lab.build.bench_program("load-client"), *options, host.address, PORT])

    listener.settimeout(20)
    with listener, listener.accept()[0] as peer:
        values = []
        for _ in range(2):
            values.append(b"$8\r\n" + peer.recv(999)[-10:])
            peer.sendall(b"+OK\r\n")
        for order in (values, values[::-1]):
            assert peer.recv(999).count(b"GET") == 2
            peer.sendall(b"".join(order))

        assert client.wait() == 1
    assert "wrong byte at 4 of a reply of 28" in client.errors


@pytest.mark.parametrize("each", (1, 20))
def test_load_client_reconnects_after_so_many_requests(lab, each):
    host = lab.host("alone")
    start_server(host, PORT)
    options = f"--reconnect {each} --warm-up-ms 0 --run-ms 50".split()

    output = host.run([lab.build.bench_program("load-client"), *options, host.address, PORT])

    totals = json.loads(output.splitlines()[-1])
    assert totals["connections"] == math.ceil(totals["all_requests"] / each)
    assert totals["connections"] == host.kernel_counter("TcpActiveOpens")


def test_load_client_leads_in_on_two_connections_in_turn(lab):
    host = lab.host("alone")
    with host.entered():
        listener = socket.create_server((host.address, PORT))
    options = "--connections 3 --lead-in-ms 1".split()
    host.start([lab.build.bench_program("load-client"), *options, host.address, PORT])

    listener.settimeout(20)
    with listener, contextlib.ExitStack() as peers:
        for opened in (1, 2):
            peer = peers.enter_context(listener.accept()[0])
            opens = []
            while listener not in select.select([listener, peer], [], [], 20)[0]:
                request = peer.recv(64, socket.MSG_WAITALL)
                assert len(request) == 64
                opens.append(host.kernel_counter("TcpActiveOpens"))
                peer.sendall(request)
            assert opens[:1] == [opened]


def test_open_loop_offers_its_rate_over_many_connections(lab):
    host = lab.host("alone")
    server = host.start([lab.build.bench_program("echo-server"), host.address, PORT])
    server.wait_for_text("listening")
    options = "--connections 2000 --rate 10000 --warm-up-ms 0 --run-ms 200".split()

    output = host.run([lab.build.bench_program("load-client"), *options, host.address, PORT])

    totals = json.loads(output.splitlines()[-1])
    # The seed fixes the schedule. However slow the machine, each request is sent or left unsent.
    assert totals["requests"] + totals["unsent"] == pytest.approx(2000, rel=0.1)
    assert totals["bytes_received"] == 64 * totals["replies_checked"] == totals["bytes_sent"]
    assert 0 < totals["p50_us"] <= totals["p99_us"] <= 1.01e6 * totals["seconds"]
    assert server.stop() == 0


@pytest.mark.parametrize("number", (signal.SIGINT, signal.SIGTERM), ids=repr)
def test_interruption_leaves_nothing_behind(compare, number):
    process = compare("wire-redis-get-50", "--rounds", "20", "--seconds", "0.5")

    def under_load():
        running = programs(process)
        return {"acceld", "redis-benchmark"} <= set(running.values()) and running

    running = wait_for(under_load, "accel to come under load", timeout=60)
    os.killpg(process.pid, number)
    _, errors = process.communicate(timeout=60)

    assert process.returncode != 0
    assert "interrupted" in errors and "Traceback" not in errors
    assert namespaces(process) == []
    assert not any(map(procfs.is_running, running))
