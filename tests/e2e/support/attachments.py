"""The interfaces, XDP programs and tc filters that acceld could leave behind on a test host."""

import json


def links(host):
    return {link["ifname"]: link for link in json.loads(host.ip("-json link show"))}


def hooks(host):
    """The XDP programs and ingress filters, by interface."""
    found = {}
    for name, link in links(host).items():
        filters = host.run(["tc", "filter", "show", "dev", name, "ingress"])
        if "xdp" in link or filters:
            found[name] = (link.get("xdp"), filters)
    return found


def attachments(host):
    return sorted(links(host)), hooks(host)
