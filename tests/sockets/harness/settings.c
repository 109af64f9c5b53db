#include "../suite.h"

static const struct setting {
	int level;
	int name;
	int given;
	int reported;
} settings[] = {
	{ SOL_SOCKET, SO_KEEPALIVE, 5, 1 },
	{ SOL_SOCKET, SO_REUSEADDR, 1, 1 },
	{ SOL_SOCKET, SO_OOBINLINE, 1, 1 },
	{ SOL_SOCKET, SO_RCVBUF, 50000, 100000 },
	{ SOL_SOCKET, SO_SNDBUF, 60000, 120000 },
	{ IPPROTO_TCP, TCP_NODELAY, -1, 1 },
	{ IPPROTO_TCP, TCP_KEEPIDLE, 70, 70 },
	{ IPPROTO_TCP, TCP_KEEPINTVL, 11, 11 },
	{ IPPROTO_TCP, TCP_KEEPCNT, 4, 4 },
	{ IPPROTO_TCP, TCP_USER_TIMEOUT, 90000, 90000 },
	{ IPPROTO_TCP, TCP_NOTSENT_LOWAT, 50000, 50000 },
	{ IPPROTO_IP, IP_TTL, 33, 33 },
	{ IPPROTO_IP, IP_TOS, 0x10, 0x10 },
};

enum {
	LINGER_SECONDS = 9,
	TIMEOUT_SECONDS = 50
};

static int low_water = 1;

void settings_apply(int fd)
{
	/* A connection that has a low-water mark from its start is not taken over. */
	low_water = tcp_info_of(fd).tcpi_state == TCP_ESTABLISHED ? 2 : 1;
	set_int_option(fd, SOL_SOCKET, SO_RCVLOWAT, low_water);
	for (const struct setting *at = settings; at < settings + COUNT(settings); at++)
		set_int_option(fd, at->level, at->name, at->given);
	set_linger(fd, LINGER_SECONDS);
	set_timeout(fd, SO_RCVTIMEO, TIMEOUT_SECONDS * 1000);
}

void assert_settings(int fd)
{
	struct linger linger;
	struct timeval timeout;

	for (const struct setting *at = settings; at < settings + COUNT(settings); at++) {
		int value = int_option(fd, at->level, at->name);

		if (value != at->reported)
			fail_at(HERE, "option %d of level %d is %d, expected %d", at->name,
				at->level, value, at->reported);
	}
	assert_int_equal(int_option(fd, SOL_SOCKET, SO_RCVLOWAT), low_water);
	must(getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){ sizeof(linger) }));
	assert_int_equal(linger.l_onoff, 1);
	assert_int_equal(linger.l_linger, LINGER_SECONDS);
	must(getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, &(socklen_t){ sizeof(timeout) }));
	assert_int_equal(timeout.tv_sec, TIMEOUT_SECONDS);
}
