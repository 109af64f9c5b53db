"""PostgreSQL forks for each connection, and never runs as root."""

import shutil
import signal
from pathlib import Path

from support.deployment import Deployment, everywhere_busy

BIN = Path("/usr/lib/postgresql/15/bin")
AS_NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups --pdeathsig=keep".split()
CLIENTS = 8
TRANSACTIONS = 250
RECONNECTIONS = 10
ROWS = 100_000

BOOKS = """
    SELECT (SELECT count(*) FROM pgbench_history),
           (SELECT sum(delta) FROM pgbench_history) = ALL (ARRAY[
               (SELECT sum(abalance) FROM pgbench_accounts),
               (SELECT sum(tbalance) FROM pgbench_tellers),
               (SELECT sum(bbalance) FROM pgbench_branches)])
"""


def start_server(site):
    data = site.directory / "data"
    data.mkdir(mode=0o700)
    shutil.chown(data, "nobody", "nogroup")
    site.server.host.run(
        [*AS_NOBODY, BIN / "initdb", "--no-sync", "--no-locale", "--username=bank", data],
        timeout=120,
    )
    (data / "pg_hba.conf").write_text("host all all all trust\n")
    settings = [f"--listen_addresses={site.address}", "--unix_socket_directories=", "--fsync=off"]
    # The build may lie where only its owner can read.
    shim = shutil.copy(site.server.host.build.shim, site.directory)
    server = site.serve(
        [*AS_NOBODY, BIN / "postgres", "-D", data, *settings], env={"LD_PRELOAD": shim}
    )
    server.wait_for_text("ready to accept connections")
    return server


@everywhere_busy
def test_the_books_balance_after_pgbench(lab, placement, installed):
    installed(BIN / "pgbench")
    site = Deployment(lab, placement, "--group", "nogroup")
    server = start_server(site)
    database = f"host={site.address} port=5432 user=bank dbname=postgres"
    psql = [BIN / "psql", "--no-psqlrc", "--tuples-only", "--no-align", database, "--command"]
    pgbench = [BIN / "pgbench", "--no-vacuum", "--random-seed=1", "--jobs=2", f"--client={CLIENTS}"]

    site.run_client([BIN / "pgbench", "--initialize", database])
    runs = []
    site.run_accelerated(
        lambda: runs.append(site.run_client([*pgbench, f"--transactions={TRANSACTIONS}", database]))
    )
    site.run_client([*pgbench, f"--transactions={RECONNECTIONS}", "--connect", database])

    transactions = CLIENTS * (len(runs) * TRANSACTIONS + RECONNECTIONS)
    assert site.run_client([*psql, BOOKS]) == f"{transactions}|t\n"
    numbers = site.run_client([*psql, "SELECT aid FROM pgbench_accounts ORDER BY aid"])
    assert numbers.split() == [str(number + 1) for number in range(ROWS)]
    # Each run of pgbench also opens one connection to look at the tables.
    connections = 3 + CLIENTS * (1 + RECONNECTIONS) + 2
    site.assert_counters(connections, received=len(numbers), sent=len(numbers))
    assert server.stop(signal.SIGINT) == 0
