#include "slowpath/net/loopback.h"

#include <unistd.h>

#include "common/wire/wire.h"
#include "slowpath/util/sockets.h"

/* Unbound, the socket would use the default route while the loopback device is down. */
static int open_raw(int family)
{
	int fd = socket(family, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, IPPROTO_RAW);

	if (fd < 0 || socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, LOOPBACK_INDEX))
		return fd;
	close(fd);
	return -1;
}

void loopback_open(struct loopback *loopback)
{
	*loopback = (struct loopback){ open_raw(AF_INET), open_raw(AF_INET6) };
}

/* A raw socket routes a packet by the name that it is sent to, whatever its header says. */
bool loopback_deliver(const struct loopback *loopback, const uint8_t *frame, uint32_t length)
{
	const bool v6 = wire_is_ipv6(frame);
	const struct address address = { { 0, 0, 0, htonl(v6 ? 1 : INADDR_LOOPBACK) } };
	union socket_name name;
	socklen_t size = name_join(&name, v6 ? AF_INET6 : AF_INET, &address, 0);

	return sendto(v6 ? loopback->v6 : loopback->v4, frame + ETHERNET_BYTES,
		      length - ETHERNET_BYTES, 0, &name.any, size) > 0;
}
