"""The scenarios of every kind, by name, pattern or group."""

import fnmatch
from dataclasses import dataclass

from .elision.scenarios import ELISION_SCENARIOS, ElisionScenario
from .persistence.scenarios import PERSISTENCE_SCENARIOS, PersistenceScenario
from .scenarios import SCENARIOS, Scenario
from .studies.scenarios import STUDIES
from .studies.study import StudyScenario

AnyScenario = Scenario | StudyScenario | ElisionScenario | PersistenceScenario
EVERY_SCENARIO: list[AnyScenario] = [
    *SCENARIOS,
    *STUDIES,
    *ELISION_SCENARIOS,
    *PERSISTENCE_SCENARIOS,
]


@dataclass(frozen=True)
class Group:
    description: str
    patterns: str
    without: str = ""


DEFAULT_GROUP = "headline"
GROUPS = {
    DEFAULT_GROUP: Group(
        "the main figures",
        "wire-redis-?et-50 wire-redis-get-1 wire-memcached-50 wire-nginx-50 wire-echo-50 "
        "wire-connect-50 wire-iperf3-1 wire-redis-get-50-neighbour same-host-redis-get-50 "
        "same-host-connect-50 linux-client-redis-get-50 linux-client-redis-set-64k-50 "
        "bystander-iperf3-receive unserved-redis unserved-mixed unserved-start elide-echo-64k",
    ),
    "speed": Group(
        "every figure of docs/performance.md",
        "wire-* same-host-* linux-client-* bystander-* unserved-* fastpath-*",
        without="wire-echo-8000 linux-client-*-64000 linux-client-redis-set-256k-1000",
    ),
}


def _named_by_any(patterns: str) -> list[AnyScenario]:
    return [scenario for pattern in patterns.split() for scenario in named(pattern)]


def named(pattern: str) -> list[AnyScenario]:
    if group := GROUPS.get(pattern):
        left_out = _named_by_any(group.without)
        return [s for s in _named_by_any(group.patterns) if s not in left_out]
    return [s for s in EVERY_SCENARIO if fnmatch.fnmatchcase(s.name, pattern)]
