#include "slowpath/net/netns.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

static bool read_cookie(int fd, uint64_t *cookie)
{
	socklen_t size = sizeof(*cookie);

	return !getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, cookie, &size);
}

bool netns_open(struct netns *netns)
{
	netns->loopback = (struct loopback){ -1, -1 };
	if (getrandom(netns->history_key.bytes, sizeof(netns->history_key.bytes), 0) < 0 ||
	    !netlink_open(&netns->rtnetlink, NETLINK_ROUTE) ||
	    !read_cookie(mnl_socket_get_fd(netns->rtnetlink.socket), &netns->cookie))
		return false;
	diag_open(&netns->diag);
	return true;
}

bool netns_has_socket(const struct netns *netns, int fd)
{
	uint64_t cookie = 0;

	return read_cookie(fd, &cookie) && cookie == netns->cookie;
}

uint32_t count_ephemeral_ports(void)
{
	FILE *file = fopen("/proc/sys/net/ipv4/ip_local_port_range", "re");
	uint32_t low = 32768, high = 60999; /* Linux's defaults */
	char line[64], *rest;

	if (file && fgets(line, sizeof(line), file)) {
		low = (uint32_t)strtoul(line, &rest, 10);
		high = (uint32_t)strtoul(rest, NULL, 10);
	}
	if (file)
		fclose(file);
	return high - low + 1;
}
