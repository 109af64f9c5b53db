#include "slowpath/net/history.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <sodium/crypto_shorthash.h>
#include <sys/ioctl.h>

#include "slowpath/util/sockets.h"

#define NANOSECONDS 1000000000u

/* The access time has the history as its seconds. The nanoseconds of both times sign it. */
static void make_times(const struct history_key *key, uint64_t cookie, uint32_t history,
		       struct timespec times[2])
{
	const uint64_t message[] = { cookie, history };
	uint64_t hash;

	_Static_assert(sizeof(key->bytes) == crypto_shorthash_KEYBYTES, "that is the key");
	crypto_shorthash((uint8_t *)&hash, (const uint8_t *)message, sizeof(message), key->bytes);
	times[0] = (struct timespec){ history, (long)(hash % NANOSECONDS) };
	times[1] = (struct timespec){ 0, (long)(hash / NANOSECONDS % NANOSECONDS) };
}

bool history_note(struct history_key *key, int fd, uint32_t history)
{
	struct timespec times[2];
	uint64_t cookie;

	if (!socket_get(fd, SOL_SOCKET, SO_COOKIE, &cookie, sizeof(cookie)))
		return false;
	make_times(key, cookie, history, times);
	key->is_used = true;
	return !futimens(fd, times);
}

uint32_t history_read(const struct history_key *key, uint64_t cookie, const struct stat *status)
{
	const uint32_t history = (uint32_t)status->st_atim.tv_sec;
	struct timespec times[2];
	bool is_signed;

	make_times(key, cookie, history, times);
	is_signed = status->st_atim.tv_nsec == times[0].tv_nsec &&
		    status->st_mtim.tv_nsec == times[1].tv_nsec;
	return is_signed ? history : 0;
}

/* How often history_role() tries to see a busy socket's send queue at rest. */
#define ROLE_TRIES 3

static uint64_t bytes_written(const struct tcp_info *info)
{
	return info->tcpi_bytes_sent - info->tcpi_bytes_retrans + info->tcpi_notsent_bytes;
}

/*
 * Linux counts the SYN in tcpi_bytes_acked only on the side that connected. So that count exceeds
 * the acknowledged payload by 1 there, and by 0 on the side that accepted. Looking for a listener
 * would not do: it may have been closed, and a client can open one on its own port.
 */
enum role history_role(uint32_t history, int fd, struct tcp_info info)
{
	if (history)
		return history & HISTORY_OUTGOING ? ROLE_CONNECTED : ROLE_ACCEPTED;
	for (int try = 0; try < ROLE_TRIES; try++) {
		struct tcp_info after;
		int unacknowledged;
		uint64_t excess;

		if (ioctl(fd, SIOCOUTQ, &unacknowledged) ||
		    !socket_get(fd, IPPROTO_TCP, TCP_INFO, &after, sizeof(after)))
			break;
		excess = after.tcpi_bytes_acked + (uint64_t)unacknowledged - bytes_written(&after);
		if (after.tcpi_bytes_acked == info.tcpi_bytes_acked &&
		    bytes_written(&after) == bytes_written(&info))
			return excess == 1 ? ROLE_CONNECTED
			       : !excess   ? ROLE_ACCEPTED
					   : ROLE_UNKNOWN;
		info = after;
	}
	return ROLE_UNKNOWN;
}
