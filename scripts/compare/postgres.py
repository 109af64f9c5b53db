"""Debian's PostgreSQL under pgbench, which only reads."""

import atexit
import functools
import math
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from lab import Host, LabError, Pair

from .workload import MAYBE_HANDED_BACK, MOSTLY_DIRECT, Load, accelerated, plural

BIN = Path("/usr/lib/postgresql/15/bin")
PORT = 5432
ROWS = 100_000
# PostgreSQL refuses to run as root.
AS_NOBODY = "setpriv --reuid=nobody --regid=nogroup --pdeathsig=keep".split()

# The table and the query of `pgbench --select-only`, with a balance that can be checked.
TABLE = (
    "CREATE TABLE accounts (aid int PRIMARY KEY, bid int, abalance int, filler char(84));"
    f"INSERT INTO accounts SELECT n, 1, 7 * n, '' FROM generate_series(1, {ROWS}) AS n\n"
    "VACUUM FREEZE ANALYZE accounts\n"
)
QUERY = "SELECT abalance FROM accounts WHERE aid = "
SCRIPT = rf"""
\set aid random(1, {ROWS})
{QUERY}:aid \gset
\if :abalance != 7 * :aid
\set wrong_answer 1 / 0
\endif
"""
# A reply has a description of the column, the row, and the messages that end a query.
LEAST_REPLY_BYTES = 60


@functools.cache
def _template() -> Path:
    """Where the database is made once, to be copied for each run. Making it outlasts a run."""
    directory = Path(tempfile.mkdtemp(prefix=f"lab{os.getpid()}-"))
    atexit.register(shutil.rmtree, directory)
    shutil.chown(directory, "nobody", "nogroup")
    return directory


def _copy_database(host: Host) -> Path:
    made, data = _template() / "made", host.directory / "data"
    if not made.exists():
        new = _template() / "new"
        shutil.rmtree(new, ignore_errors=True)
        as_owner = [*AS_NOBODY, "--clear-groups"]
        options = "--no-sync --no-locale --username=bench --wal-segsize=1".split()
        host.run([*as_owner, BIN / "initdb", *options, new], timeout=120)
        (new / "pg_hba.conf").write_text("host all all all trust\n")
        alone = "--single -F -c exit_on_error=on -c max_wal_size=2MB -c min_wal_size=2MB".split()
        filler = host.start([*as_owner, BIN / "postgres", *alone, "-D", new, "postgres"])
        filler.tell(TABLE)
        filler.end_input()
        filler.finish(120)
        new.rename(made)
    host.run(["cp", "--archive", made, data])
    return data


@dataclass(frozen=True)
class Pgbench:
    clients: int

    @property
    def description(self) -> str:
        return f"PostgreSQL, read-only pgbench, {plural(self.clients, 'client')}"

    @property
    def caveat(self) -> str:
        return "pgbench runs for whole seconds, with no warm-up, and checks every answer."

    def prepare(self, pair: Pair) -> float:
        host, shim = pair.server, accelerated(pair.server)
        (pair.client.directory / "select.sql").write_text(SCRIPT)
        groups, env = "--clear-groups", {}
        if shim:
            groups = f"--groups={host.socket.stat().st_gid}"
            # Copy the shim, because the user nobody may be unable to read the build directory.
            env["LD_PRELOAD"] = str(shutil.copy(host.build.shim, host.directory))
        # The lab ends the server with SIGKILL. The IPC namespace then frees its shared memory.
        command = ["unshare", "--ipc", *AS_NOBODY, groups, str(BIN / "postgres"), "-F"]
        command += ["-D", str(_copy_database(host)), "--dynamic_shared_memory_type=sysv"]
        command += [f"--listen_addresses={host.address}", "--unix_socket_directories="]
        host.start(command, shim=shim, env=env).wait_for_text("ready to accept connections")
        return 0.0  # drive() needs no rate

    def drive(self, pair: Pair, seconds: float, rate: float) -> Load:
        options = f"--no-vacuum --random-seed=1 --file=select.sql --time={math.ceil(seconds)}"
        options += f" --client={self.clients} --jobs={min(self.clients, 2)}"
        database = f"host={pair.server.address} port={PORT} user=bench dbname=postgres"
        output = pair.client.run(
            [BIN / "pgbench", *options.split(), database],
            shim=accelerated(pair.client),
            timeout=30 + seconds,
        )
        result = re.search(r"actually processed: ([1-9]\d*).*tps = ([\d.]+)", output, re.S)
        if not result:
            raise LabError(f"pgbench printed no result:\n{output}")
        requests = int(result[1])
        return Load(
            requests=requests,
            seconds=requests / float(result[2]),
            p50_us=None,
            p99_us=None,
            connections=self.clients,
            bytes_to_server=requests * len(QUERY),
            bytes_to_client=requests * LEAST_REPLY_BYTES,
            # With more clients than CPUs, each server process sleeps between its requests.
            direct=MOSTLY_DIRECT if self.clients == 1 else MAYBE_HANDED_BACK,
        )
