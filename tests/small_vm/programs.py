"""accel's daemon, an echo server and its client, as programs in the guest."""

import itertools
import json

from machine import until

IN_CLIENT = "ip netns exec client"
CONNECTIONS = 4
MESSAGE_BYTES = 5000
TURN_MS = 100

_serial = itertools.count()


class Program:
    """Runs in the background until `cleanup`, an ExitStack, kills it and prints its messages."""

    def __init__(self, machine, cleanup, command):
        self._machine, self._command = machine, command
        self._name = name = f"program{next(_serial)}"
        machine.run(
            f"""mkfifo {name}.started
            (set +e; {command} & echo $! >{name}.started; wait $!; echo $? >{name}.status) \\
                >{name}.log 2>&1 &"""
        )
        self._pid = machine.run(f"cat {name}.started")
        cleanup.callback(self._kill_and_report)

    def _kill_and_report(self):
        self.stop("KILL")
        print(f"`{self._command}`:\n{self.log()}")

    def log(self):
        return self._machine.run(f"cat {self._name}.log")

    def status(self):
        """The exit status as text, or an empty string while it runs."""
        return self._machine.run(f"[ ! -e {self._name}.status ] || cat {self._name}.status")

    def wait(self):
        return int(until(self.status, f"`{self._command}` to end"))

    def stop(self, signal="TERM"):
        if not self.status():
            self._machine.run(f"kill -{signal} {self._pid} || true")
        return self.wait()

    def wait_until(self, condition, what):
        def holds():
            assert not self.status(), f"`{self._command}` has ended:\n{self.log()}"
            return condition()

        return until(holds, what)


class Daemon(Program):
    def __init__(self, machine, cleanup, options, unserved=0):
        """Waits until it has left so many interfaces to the kernel, and serves the others."""
        super().__init__(machine, cleanup, f"acceld {options}")
        cleanup.callback(self.stop)
        cleanup.callback(lambda: self.status() or print(self._nonzero_stats()))
        ask = "accelctl status >/dev/null 2>&1 && echo yes || true"
        self.wait_until(lambda: machine.run(ask), "acceld to answer")
        wanted = {"interfaces_unserved": unserved, "link_up": int(not unserved)}
        self.wait_until(lambda: wanted.items() <= self.stats().items(), f"the gauges {wanted}")

    def stats(self):
        return json.loads(self._machine.run("accelctl stats --json"))

    def _nonzero_stats(self):
        return {name: value for name, value in self.stats().items() if value}

    def wait_for_growth(self, name, amount=1):
        goal = self.stats()[name] + amount
        self.wait_until(lambda: self.stats()[name] >= goal, f"{name} to reach {goal}")


class Server(Program):
    """It has no privileges. An emulated guest is too slow for the default rule of takeover."""

    def __init__(self, machine, cleanup, address, port, takeover="eager"):
        super().__init__(
            machine,
            cleanup,
            f"ACCEL_TAKEOVER={takeover} ACCEL_LOG=info setpriv --reuid nobody --regid accel "
            f"--clear-groups accelctl run -- echo-server --size {MESSAGE_BYTES} {address} {port}",
        )
        self.wait_until(lambda: "listening" in self.log(), "the server to listen")


class Load(Program):
    """A Linux client that keeps its connections busy, and exits at a wrong byte or a reset.

    The load client prints a report after each turn. A loop answers it with the next turn's length.
    """

    def __init__(self, machine, cleanup, address, port):
        self._stem = stem = f"load{next(_serial)}"
        machine.run(f"mkfifo {stem}.out {stem}.in; : >{stem}.reports")
        loop = f"""while read -r report; do echo "$report" >>{stem}.reports
            [ -e {stem}.end ] && echo 0 || echo {TURN_MS}; done <{stem}.out 1<>{stem}.in"""
        self._loop = Program(machine, cleanup, loop)
        options = f"--size {MESSAGE_BYTES} --connections {CONNECTIONS} --check-every 1 --run-ms 0"
        command = f"{IN_CLIENT} load-client {options} {address} {port} >{stem}.out <{stem}.in"
        super().__init__(machine, cleanup, command)

    def _turns(self):
        return int(self._machine.run(f"wc -l <{self._stem}.reports"))

    def go_on(self):
        """Waits for a whole further turn, in which each connection gets a right answer."""
        goal = self._turns() + 2
        self.wait_until(lambda: self._turns() >= goal, "further answers")

    def finish(self):
        """Returns the bytes that were echoed."""
        self._machine.run(f": >{self._stem}.end")
        assert self.wait() == 0, self.log()
        self._loop.wait()
        totals = json.loads(self._machine.run(f"tail -n 1 {self._stem}.reports"))
        assert totals["replies_checked"] == totals["all_requests"] > 0
        return totals["bytes_received"]
