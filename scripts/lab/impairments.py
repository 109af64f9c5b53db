"""What the bridge or the router of a pair can do to the packets that cross it."""

import json

from .networks import Pair

_SCALE = 100_000


def _set_bridge_rules(pair: Pair, table: str, percent: float, actions: dict[str, str]) -> None:
    """Applies each action to `percent` of the packets that its key matches, and counts them."""
    assert pair.middle
    chance = f"numgen random mod {_SCALE} <= {round(_SCALE * percent / 100) - 1}"
    rules = [f"{match} {chance} counter name hits {action}" for match, action in actions.items()]
    script = f"""
        table bridge {table}
        delete table bridge {table}
        table bridge {table} {{
            counter hits {{}}
            chain forward {{
                type filter hook forward priority 0
                {"; ".join(rules) if percent else ""}
            }}
        }}
    """
    pair.middle.run(["nft", script])


def _hits(pair: Pair, table: str) -> int:
    assert pair.middle
    listing = pair.middle.run(["nft", "--json", "list", "counter", "bridge", table, "hits"])
    return int(json.loads(listing)["nftables"][-1]["counter"]["packets"])


def drop_packets(pair: Pair, percent: float) -> None:
    """Makes the bridge lose that percentage of TCP packets, in each direction."""
    _set_bridge_rules(pair, "loss", percent, {"meta l4proto tcp": "drop"})


def packets_dropped(pair: Pair) -> int:
    return _hits(pair, "loss")


def mark_packets(pair: Pair, percent: float) -> None:
    """Makes the bridge set the ECN mark CE on that percentage of the ECN-capable packets."""
    actions = {f"{ip} ecn ect0": f"{ip} ecn set ce" for ip in ("ip", "ip6")}
    _set_bridge_rules(pair, "marks", percent, actions)


def packets_marked(pair: Pair) -> int:
    return _hits(pair, "marks")


def limit_rate(pair: Pair, link: str, megabits: int, queue_ms: int) -> None:
    """Makes one of MIDDLE_LINKS a bottleneck, with a tail-drop queue.

    Use a routed pair. Across a bridge a packet is still charged to its sender's socket, so TCP
    Small Queues would keep the queue short.
    """
    assert pair.middle
    shape = f"tbf rate {megabits}mbit burst 16kb latency {queue_ms}ms"
    pair.middle.run(["tc", "qdisc", "replace", "dev", link, "root", *shape.split()])
