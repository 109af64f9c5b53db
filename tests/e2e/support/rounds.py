"""Single rounds of the scenarios of scripts/compare.sh, run inside the test."""

import itertools
import os
from dataclasses import replace

from compare.carriers import TOO_LITTLE
from compare.catalogue import named
from compare.columns import ACCEL
from compare.measure import Settings
from compare.scenario import Result, run_round
from lab import LabError, wait_for

CPUS = (min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0)))
SETTINGS = Settings(CPUS, rounds=1, seconds=0.2, separate_scheduler_groups=True)


def one_round(scenario, columns=(ACCEL,), seconds=SETTINGS.seconds):
    result = Result(scenario, columns)
    run_round(result, replace(SETTINGS, seconds=seconds))
    return result


def carried_round(name, columns=(ACCEL,), wanted="requests_per_second"):
    """A round that the comparison accepts, and in which the figure `wanted` is above 0.

    Takeovers and rings need a pace that an overloaded machine may miss in so short a run. The
    comparison rightly refuses such a run, so this tries again with longer ones.
    """
    (scenario,) = named(name)
    lengths = itertools.chain((SETTINGS.seconds, 0.5, 1), itertools.repeat(2))

    def attempt():
        try:
            result = one_round(scenario, columns, next(lengths))
        except LabError as error:
            if not str(error).startswith(TOO_LITTLE):
                raise
            print(error)
            return None
        return result.medians(ACCEL)[wanted] > 0 and result

    return wait_for(attempt, f"a round of {name} with a {wanted}", timeout=60)
