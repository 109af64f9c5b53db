#include "tests/fuzz/harness/honest.h"

#include <errno.h>

#define MOST_QUEUED (512 * KIB)

static struct honest records[1024];
static uint32_t record_count;

#define for_each_on_tuple(honest, wanted)                                                \
	for (struct honest *honest = records; honest < records + record_count; honest++) \
		if (!memcmp(&honest->tuple, wanted, sizeof(honest->tuple)))

void honest_forget_all(void)
{
	record_count = 0;
}

struct honest *honest_track(struct sock *sock)
{
	if (!sock)
		return NULL;
	require(record_count < ARRAY_SIZE(records));
	records[record_count] = (struct honest){ sock, sock->endpoint->tuple, .trusts_peer = true };
	return &records[record_count++];
}

bool honest_is_usable(struct honest *honest)
{
	struct sock *sock = honest ? honest->sock : NULL;

	if (!sock || honest->closed || !sock_has(sock, STATUS_CONNECTED) ||
	    sock_has(sock, STATUS_KERNEL))
		return false;
	if (!honest->started) {
		honest->started = true;
		honest->first_seq = sock->endpoint->tx.written;
		sock->bytes_read = sock->endpoint->rx_consumed - world.origin;
	}
	require(sock_unread(sock) <= STREAM_MAX && sock_unacked(sock) <= sock->bytes_written);
	require(sock->endpoint->error != ECONNABORTED);
	return true;
}

void honest_write(struct honest *honest, uint32_t length)
{
	if (honest_is_usable(honest) && !honest->shut && !sock_has(honest->sock, STATUS_ENDED) &&
	    sock_unacked(honest->sock) < MOST_QUEUED && length)
		sock_write(honest->sock, length);
}

/* Reads from a peer that may send any bytes, and checks only that the chain of chunks is sound. */
static void read_unchecked(struct sock *sock, uint32_t length)
{
	static uint8_t bytes[STREAM_MAX];
	struct endpoint *endpoint = sock->endpoint;

	if (sock->rx_epoch != endpoint->rx.epoch || !sock->rx_cursor) {
		sock->rx_epoch = endpoint->rx.epoch;
		sock->rx_cursor = endpoint->rx.first;
	}
	require(stream_read(&sock->app->program.arena->store, &sock->rx_cursor,
			    endpoint->rx_consumed, bytes, length));
	endpoint->rx_consumed += length;
	sock_kick(sock);
}

void honest_read(struct honest *honest, uint32_t limit)
{
	struct sock *sock;

	if (!honest_is_usable(honest) || !sock_unread(honest->sock) || !limit)
		return;
	sock = honest->sock;
	if (!honest->trusts_peer) {
		read_unchecked(sock, min_of(limit, sock_unread(sock)));
		return;
	}
	/* A peer's pattern goes by sequence number, and so starts again where that wraps. */
	sock_read(sock, (uint32_t)min_of(limit, (UINT64_C(1) << 32) - sock->bytes_read));
	sock->bytes_read &= UINT32_MAX;
}

static bool has_written(const struct honest *honest, const struct segment *sent)
{
	uint64_t offset = sent->seq - honest->first_seq;

	return offset + sent->length <= honest->sock->bytes_written &&
	       !memcmp(sent->payload, pattern_at(sent->tuple.local_port, offset), sent->length);
}

void honest_check_sent(const struct segment *sent)
{
	bool excused = world.has_scribbler;

	if (!sent->length)
		return;
	/* A tuple may have been used more than once. */
	for_each_on_tuple(honest, &sent->tuple)
	{
		if (has_written(honest, sent))
			return;
		excused = false;
	}
	if (!excused)
		fail_at(__FILE__, __LINE__, "port %u sent %u bytes at %u that it was never given",
			ntohs(sent->tuple.local_port), sent->length, sent->seq);
}

static void check_span(const struct snapshot *end, struct span span, uint16_t sender,
		       uint32_t offset)
{
	while (span.start != span.end) {
		uint32_t length = min_of(span.end - span.start, -offset ?: PATTERN_BYTES);
		const uint8_t *bytes = stream_seek(end->store, &span.cursor, span.start, &length);

		require(bytes && !memcmp(bytes, pattern_at(sender, offset), length));
		span.start += length;
		offset += length;
	}
}

void honest_check_snapshot(const struct snapshot *end)
{
	uint16_t port = end->tuple.local_port;

	for_each_on_tuple(honest, &end->tuple)
	{
		struct sock *sock = honest->sock;

		if (!honest_is_usable(honest) || !sock_has(sock, STATUS_MOVING))
			continue;
		require(end->unread.start == sock->endpoint->rx_consumed);
		require(end->unread.end == sock->endpoint->rx.written);
		if (honest->trusts_peer)
			check_span(end, end->unread, end->tuple.remote_port,
				   (uint32_t)sock->bytes_read);
		if (sock_has(sock, STATUS_ENDED))
			continue;
		require(end->unacknowledged.start == sock->endpoint->tx_consumed);
		require(end->unacknowledged.end == end->unsent.start);
		require(end->unsent.end == sock->endpoint->tx.written);
		check_span(end, end->unacknowledged, port,
			   end->unacknowledged.start - honest->first_seq);
		check_span(end, end->unsent, port, end->unsent.start - honest->first_seq);
	}
}
