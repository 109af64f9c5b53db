"""Runs the same workloads on Linux and on accel, side by side.

catalogue.py lists every scenario, and a new one is one more entry there. scenario.py defines a
scenario, its result and a round; ratios.py has the statistics; report.py writes tables and JSON.
carriers.py and direct.py check by counters that the expected stack carried a run.

What differs between kinds of scenario is in the subclasses of Experiment:

    throughput.py   one load on each stack; the workloads are redis.py, nginx.py and the like
    same_host.py    the same inside one host, with the figures of direct connections
    studies/        other figures: memory, idle CPU, latency, the shim's overhead, profiles
    elision/        a server with and without copy elision
    persistence/    Redis with the write log
    against.py      any of the above, on two builds of accel
"""
