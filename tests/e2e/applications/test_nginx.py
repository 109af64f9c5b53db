"""nginx: a master that listens, and two unprivileged workers that accept."""

import os
import re
import signal
from pathlib import Path

import pytest

from lab import wait_for
from support import procfs
from support.deployment import AtLeast, Deployment, everywhere
from support.forcing import forced
from support.web import FILE_SIZES, NGINX, Fetcher, configure_nginx, make_files, start_origin


@pytest.fixture
def site(lab, placement, installed):
    installed(NGINX)
    site = Deployment(lab, placement)
    make_files(site)
    return site


def configure(site, generation, listen="", **options):
    server = f"server {{ listen 80 {listen}; add_header X-Generation {generation}; }}"
    return configure_nginx(site, server, **options)


def assert_no_complaint(nginx):
    assert re.findall(r".*\[(?:warn|error|crit|alert|emerg)\].*", nginx.errors) == []


def stop(nginx):
    assert nginx.stop(signal.SIGQUIT) == 0
    assert_no_complaint(nginx)


@everywhere
def test_pinned_workers_have_a_cpu_each_also_after_a_reload(site):
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("a pin does not show on one CPU")
    nginx = site.serve(configure(site, 1), env={"ACCEL_PIN": "auto"})
    fetcher = Fetcher(site, 80)

    def have_a_cpu_each():
        children = Path(f"/proc/{nginx.pid}/task/{nginx.pid}/children")
        wait_for(lambda: len(children.read_text().split()) == 2, "two workers")
        site.server.host.daemon.wait_for_stats(threads_pinned=2)
        one, other = (os.sched_getaffinity(int(pid)) for pid in children.read_text().split())
        return len(one) == len(other) == 1 and one != other

    for generation in (1, 2):
        fetcher.wait_for_answers(10, generation)
        wait_for(have_a_cpu_each, "the workers' pins")
        assert os.sched_getaffinity(nginx.pid) == allowed
        if generation == 1:
            configure(site, 2)
            nginx.send_signal(signal.SIGHUP)

    _, sent = fetcher.finish()
    site.assert_counters(AtLeast(1), sent=sent)
    stop(nginx)


@everywhere
def test_sendfile_to_curl_and_under_wrk(site, installed):
    nginx = site.serve(configure(site, 1, "deferred"))
    url = f"http://{site.address}"

    report = site.run_client([installed("/usr/bin/wrk"), "-t2", "-c32", "-d1", f"{url}/65537"])
    requests = int(re.search(r"(\d+) requests in", report)[1])
    names = ",".join(map(str, FILE_SIZES))
    curl = [installed("/usr/bin/curl"), "-q", "--noproxy", "*", "--fail", "--parallel"]
    site.run_client([*curl, f"{url}/{{{names}}}", "--output", site.directory / "copy#1"])

    assert requests and "Socket errors" not in report and "Non-2xx" not in report
    for size in FILE_SIZES:
        copy, original = site.directory / f"copy{size}", site.directory / f"files/{size}"
        assert copy.read_bytes() == original.read_bytes()
    site.assert_counters(AtLeast(33), sent=65537 * requests + sum(FILE_SIZES))
    stop(nginx)


# The forced run uses 64k buffers: nginx's usual 4k seldom hold a whole page to elide.
@pytest.mark.parametrize(
    "placement, each",
    [("eager", "4k"), ("remote_eager", "4k"), forced("remote_eager", "64k", program="nginx")],
)
def test_proxy_pass(site, each):
    buffers = f"proxy_buffer_size {each}; proxy_buffers 8 {each};"
    proxy = f"server {{ listen 80; location / {{ proxy_pass http://{start_origin(site)}; }} }}"
    nginx = site.serve(configure_nginx(site, buffers + proxy))

    fetcher = Fetcher(site, 80)
    fetcher.wait_for_answers(600)
    requests, size = fetcher.finish()

    site.assert_counters(2 * requests, received=size, sent=size)
    stop(nginx)


@everywhere
@pytest.mark.parametrize("listen, listeners", [("", 1), ("reuseport", 2)])
def test_no_request_fails_across_reloads(site, listen, listeners):
    nginx = site.serve(configure(site, 0, listen), listeners)
    fetcher = Fetcher(site, 80)

    for generation in range(1, 6):
        fetcher.wait_for_answers(60, generation - 1)
        # `nginx -t` binds the ports that the running nginx listens on.
        site.server.host.run([*configure(site, generation, listen), "-t"], shim=True)
        nginx.send_signal(signal.SIGHUP)
    fetcher.wait_for_answers(60, 5)
    requests, size = fetcher.finish()

    site.assert_counters(requests, sent=size)
    stop(nginx)


def master(site):
    path = site.directory / "nginx.pid"
    return int(wait_for(lambda: path.exists() and path.read_text(), "nginx to write its pid"))


def stop_master(pid):
    os.kill(pid, signal.SIGQUIT)
    wait_for(lambda: not procfs.is_running(pid), "the master to end")


@everywhere
def test_no_request_fails_across_a_binary_upgrade(site):
    """The new master inherits the listener, and only the variables that `env` names."""
    kept = "env LD_PRELOAD; env ACCEL_SOCKET; env ACCEL_TAKEOVER;"
    # nginx refuses to upgrade in the foreground.
    command = configure(site, "old", daemon="on") + ["-g", kept]
    starter = site.server.host.start(command, shim=True)
    starter.finish()
    old = master(site)
    fetcher = Fetcher(site, 80)
    fetcher.wait_for_answers(100, "old")

    configure(site, "new")
    os.kill(old, signal.SIGUSR2)
    fetcher.wait_for_answers(1, "new")
    stop_master(old)
    before = site.stats()["connections_opened"]
    fetcher.wait_for_answers(100, "new")
    fetcher.finish()

    assert site.stats()["connections_opened"] > before
    stop_master(master(site))
    assert_no_complaint(starter)
    site.assert_counters(AtLeast(200))
