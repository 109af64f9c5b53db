#include "slowpath/net/socket_options.h"

#include <netinet/in.h>
#include <string.h>

#include "common/base/base.h"
#include "slowpath/util/sockets.h"

/* Room for an int, a struct timeval, or the name of an algorithm. */
#define LONGEST_VALUE 16

/* IP_TOS changes the priority, so it comes before SO_PRIORITY. */
static const struct {
	int level, name;
	bool has_default; /* a new socket reads as something else than zero */
} options[] = {
	{ IPPROTO_IP, IP_TOS },
	{ IPPROTO_IP, IP_TTL, true },
	{ IPPROTO_IP, IP_MTU_DISCOVER, true },
	{ IPPROTO_IP, IP_FREEBIND },
	{ IPPROTO_IP, IP_RECVERR },
	{ IPPROTO_IPV6, IPV6_TCLASS },
	{ IPPROTO_IPV6, IPV6_UNICAST_HOPS, true },
	{ IPPROTO_IPV6, IPV6_MTU_DISCOVER, true },
	{ IPPROTO_IPV6, IPV6_RECVERR },
	{ SOL_SOCKET, SO_PRIORITY },
	{ SOL_SOCKET, SO_REUSEPORT },
	{ SOL_SOCKET, SO_OOBINLINE },
	{ SOL_SOCKET, SO_BUSY_POLL },
	{ SOL_SOCKET, SO_ZEROCOPY },
	{ SOL_SOCKET, SO_RCVTIMEO },
	{ SOL_SOCKET, SO_SNDTIMEO },
	{ IPPROTO_TCP, TCP_NODELAY },
	{ IPPROTO_TCP, TCP_KEEPIDLE, true },
	{ IPPROTO_TCP, TCP_KEEPINTVL, true },
	{ IPPROTO_TCP, TCP_KEEPCNT, true },
	{ IPPROTO_TCP, TCP_LINGER2, true },
	{ IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS },
	{ IPPROTO_TCP, TCP_CONGESTION, true },
};

/* An option that reads as its default is not set, so that it goes on following its sysctl. */
void socket_options_copy(int from, int to)
{
	for (size_t i = 0; i < ARRAY_SIZE(options); i++) {
		uint8_t value[LONGEST_VALUE] = { 0 }, usual[LONGEST_VALUE] = { 0 };
		const int level = options[i].level, name = options[i].name;
		socklen_t length = sizeof(value);

		if (getsockopt(from, level, name, value, &length))
			continue;
		if (options[i].has_default)
			socket_get(to, level, name, usual, sizeof(usual));
		if (memcmp(value, usual, sizeof(value)) != 0)
			setsockopt(to, level, name, value, length);
	}
}
