"""The package under real systemd, with Debian's unit for Redis. Each test builds on the last."""

import platform
from pathlib import Path

from guest import (
    CONFIG,
    CONNECTIONS,
    SERVER,
    assert_fast_path_has_no_privileges,
    doctor,
    give_to_client,
    open_redis_to_the_client,
    put_redis_on_accel,
    redis_has_shim,
    shell,
    show,
    stats,
    until,
    wait_until_serving,
)

SETTINGS = "interface = wire\n"
RESTARTS = 6  # one more than systemd allows a unit in a row by default


def test_installing_starts_the_daemon_and_leaves_redis_alone():
    assert platform.release().startswith("6.1.")
    assert shell("systemctl is-active accel redis-server").split() == ["active", "active"]
    assert shell("stat --format='%G %a' /run/accel/accel.sock") == "accel 660"
    assert shell("systemd-analyze verify --man=no accel.service 2>&1") == ""
    assert not redis_has_shim()
    assert stats()["fastpath_pid"] == 0
    assert set(doctor("redis-server", status=1)) == {"no_link", "not_preloaded", "not_in_group"}


def test_one_drop_in_accelerates_the_stock_unit(start_load):
    put_redis_on_accel()

    assert shell("dpkg --verify redis-server") == ""
    assert shell("accelctl run redis-cli ping") == "PONG"
    assert set(doctor("redis-server")) == {"no_link"}
    start_load(local=True).add_connections()
    until(lambda: "redis-server" in shell("accelctl programs"), "Redis to be listed")
    # Looking for a firewall must not load one.
    assert not list(Path("/sys/module").glob("nf_*"))


def test_the_doctor_reads_real_units():
    shell(
        "systemd-run --unit=walled -p PrivateNetwork=yes -p DynamicUser=yes -p IPAddressDeny=any"
        " -p RestrictAddressFamilies=AF_INET -p SystemCallFilter=~sched_yield -p LimitAS=30M"
        " -p InaccessiblePaths=/run/accel -p Type=exec"
        " -E 'LD_PRELOAD=libm.so.6 /nonexistent/libaccel.so' sleep 600"
    )
    expected = """no_link wrong_shim socket_hidden not_in_group other_namespace no_unix_sockets
        cgroup_filter calls_filtered address_space not_loaded"""

    assert set(doctor("walled", status=1)) == set(expected.split())
    shell("systemctl stop walled")
    shell("accelctl doctor no-such-unit", status=2)


def test_the_unit_can_share_an_interface(start_load):
    shell(f"ip link add wire up type veth peer far; ip address add {SERVER}/24 dev wire")
    give_to_client("far")
    open_redis_to_the_client()
    CONFIG.write_text(SETTINGS)
    shell("systemctl restart accel redis-server")
    wait_until_serving()

    start_load().add_connections()

    assert_fast_path_has_no_privileges()
    assert shell("accelctl connections --port 6379").count(SERVER) >= CONNECTIONS


def test_restarts_under_load_lose_nothing(start_load):
    redis = show("redis-server", "MainPID")
    remote, local = start_load(), start_load(local=True)

    for _ in range(RESTARTS):
        remote.add_connections()
        local.add_connections()
        shell("systemctl restart accel")
        wait_until_serving()
        remote.go_on()
        local.go_on()

    assert show("redis-server", "MainPID") == redis
    assert show("accel", "NRestarts") == "0"


def test_a_killed_fast_path_and_a_drain_lose_nothing(start_load):
    load = start_load()
    load.add_connections()

    shell(f"kill -KILL {stats()['fastpath_pid']}")
    load.go_on()
    assert stats()["fastpath_restarts"] == 1

    shell("accelctl drain")
    load.go_on()
    assert stats()["connections_handed_back"] >= CONNECTIONS
    assert "drained" in doctor(status=1)
    shell("accelctl resume")
    wait_until_serving()
    load.add_connections()


def test_a_reload_takes_good_settings_and_fails_on_bad_ones():
    daemon = show("accel", "MainPID")

    CONFIG.write_text(SETTINGS + "cc = fastest\n")
    shell("systemctl reload accel", status=1)
    CONFIG.write_text(SETTINGS + "userfaultfd-users = redis\n")
    shell("systemctl reload accel")

    until(lambda: stats()["reloads"] == 1, "the reload")
    assert stats()["reloads_failed"] == 0 and show("accel", "MainPID") == daemon


def test_a_firewall_is_noticed_and_a_listed_port_survives_a_restart_behind_it(start_load):
    rules = "type filter hook input priority 0; ct state invalid drop; tcp dport 23 drop;"
    shell(f"nft 'add table inet t; add chain inet t c {{ {rules} }}'")
    assert doctor(status=1)["firewall"]["severity"] == "blocker"

    CONFIG.write_text(SETTINGS + "allow-in = 6379 from any\n")
    shell("systemctl reload accel")
    until(lambda: stats()["allow_in_entries"], "the reload")
    wait_until_serving()
    load = start_load()
    load.add_connections()
    shell("systemctl restart accel")
    load.go_on()

    shell("nft flush ruleset")
    CONFIG.write_text(SETTINGS)


def test_the_watchdog_replaces_a_hung_daemon_and_no_other(start_load):
    daemon = show("accel", "MainPID")
    first = show("accel", "WatchdogTimestampMonotonic")
    until(lambda: show("accel", "WatchdogTimestampMonotonic") != first, "a ping")
    assert show("accel", "NRestarts") == "0"

    shell(f"kill -STOP {daemon}")
    until(lambda: show("accel", "NRestarts") == "1", "systemd to notice")
    shell("systemctl start accel")

    wait_until_serving()
    start_load().add_connections()


def test_an_upgrade_and_then_removal_under_load_lose_nothing(start_load):
    daemon, redis = show("accel", "MainPID"), show("redis-server", "MainPID")
    load = start_load()
    load.add_connections()

    shell("dpkg --install accel.deb")
    assert show("accel", "MainPID") != daemon and CONFIG.read_text() == SETTINGS
    wait_until_serving()
    load.add_connections()
    assert "old_shim" in doctor("redis-server")

    shell("dpkg --remove accel")
    load.go_on()
    assert show("redis-server", "MainPID") == redis
    assert shell("tc filter show dev wire ingress") == "" and "accel" not in shell("ip link")


def test_without_the_package_redis_is_stock_again():
    shell("systemctl restart redis-server")

    assert show("redis-server", "Environment") == "" and not redis_has_shim()
    assert shell("redis-cli ping") == "PONG"

    shell("dpkg --purge accel")
    assert shell("find /etc /usr /run/accel* -name '*accel*' ! -path '*/kernel/*' || true") == ""
