import os
import subprocess
from pathlib import Path

import pytest

from lab import IPV4, IPV6, Build

pytest.register_assert_rewrite("support")

from support.cgroups import cgroup_fixture  # noqa: E402, F401
from support.forcing import make_lab, pytest_configure, pytest_pyfunc_call  # noqa: E402, F401
from support.members import broker_fixture  # noqa: E402, F401
from support.restarts import dial_fixture, netdev_fixture  # noqa: E402, F401
from support.restarts import pair_fixture, served_fixture  # noqa: E402, F401
from support.write_log import shared_host_fixture, store_fixture  # noqa: E402, F401

# The tests in these files mostly wait, and pass on a busy machine, so scripts/test.sh runs several
# at once. The files with the longest tests come first, so that none runs alone at the end.
SIDE_BY_SIDE = """test_restart test_restart_edges
    test_redis_persistence test_persistence_model
    test_faults test_hostile_programs test_isolation test_separation test_stalled_daemon
    test_async_io test_heirs test_daemon_outages test_bad_peers test_children test_costs
    test_crowded_readers test_kernels_view test_listeners test_ring_elision
    test_returns test_routing test_unseen_calls test_any_listener test_what_pays
    test_trimming test_memory_limits test_inside_the_host
    test_socket_suite test_socket_stress
    test_daemon test_loss test_dead_peers test_netdevs test_streams
    test_paths test_wire test_ipv6 test_bad_frames test_bad_start test_config
    test_install test_doctor test_run test_manuals test_capture test_monitoring
    test_broker test_broker_policy test_rescue test_takeover
    test_firewall test_reload test_user_limits test_buffers test_tuning
    test_persistence_faults test_persistence_recovery test_persistence_files
    test_persistence_edges test_persistence_habits test_other_counters
    test_abi_layout test_layers test_tally test_quick_list""".split()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(SIDE_BY_SIDE)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))
    for item in items:
        if item.path.stem in ranks:
            item.add_marker("side_by_side")


@pytest.fixture(scope="session")
def build():
    if os.geteuid() != 0:
        pytest.skip("test hosts need root; scripts/test.sh uses sudo")
    if subprocess.run(["unshare", "--net", "--mount", "true"]).returncode != 0:
        pytest.skip("this machine does not allow new network namespaces")
    build = Build.default()
    assert not build.missing(), "run scripts/build.sh first, or set ACCEL_BUILD"
    return build


@pytest.fixture
def lab(build, request):
    with make_lab(build, request.node.get_closest_marker("forced")) as lab:
        yield lab
        print(lab.report())  # pytest shows it when the test has failed
        # A test may outlive a process that a lock check has aborted, such as a fast path.
        for host in lab.hosts:
            assert not any("lock check failed" in process.errors for process in host.processes)


@pytest.fixture(params=(IPV4, IPV6), ids=lambda family: family.name)
def family(lab, request):
    """Runs the test on IPv4 networks, and again on IPv6 networks."""
    lab.family = request.param
    return request.param


@pytest.fixture(scope="session")
def installed():
    """Returns the path of a file from one of Debian's packages."""

    def check(path):
        if not Path(path).exists():
            pytest.skip(f"{path} is missing; scripts/setup.sh installs it")
        return path

    return check
