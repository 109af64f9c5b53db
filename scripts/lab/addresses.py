"""The addresses of test hosts, all from ranges that are reserved for tests and documents."""

from dataclasses import dataclass
from ipaddress import ip_network

ROUTER = 254  # the last part of a router's address, in each of its subnets


@dataclass(frozen=True)
class Family:
    name: str  # as in the names of sysctls
    prefix_length: int
    pattern: str

    def address(self, subnet: int, number: int) -> str:
        return self.pattern.format(subnet, number)

    def subnet_of(self, address: str) -> str:
        return str(ip_network(f"{address}/{self.prefix_length}", strict=False))


IPV4 = Family("ipv4", 24, "198.18.{}.{}")
# The prefix has no zero group, so these addresses are already in the form that tools print.
IPV6 = Family("ipv6", 64, "2001:db8:1:1{}::{}")


def family_of(address: str) -> Family:
    return IPV6 if ":" in address else IPV4
