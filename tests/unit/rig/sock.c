/* The program's ends of the two streams of a connection (common/abi/stream.h). */
#include <inttypes.h>

#include "tests/unit/rig/app.h"

/* A prime, so that no lost or repeated block of a round size can hide. */
#define PATTERN_PERIOD 65521u

const uint8_t *pattern_at(uint16_t port, uint64_t offset)
{
	static uint8_t bytes[PATTERN_PERIOD + PATTERN_BYTES];
	static uint64_t seed;

	if (!seed) {
		for (size_t i = 0; i < sizeof(bytes); i++)
			bytes[i] = i < PATTERN_PERIOD ? (uint8_t)random_next(&seed)
						      : bytes[i - PATTERN_PERIOD];
	}
	return bytes + (offset + port * UINT64_C(7919)) % PATTERN_PERIOD;
}

static struct chunk_store *store_of(const struct sock *sock)
{
	return &sock->app->program.arena->store;
}

static uint32_t end_of(const struct sock *sock, uint32_t id)
{
	return store_of(sock)->chunks[id].start + chunk_capacity(id);
}

static uint32_t class_base(bool large)
{
	return TX_POOL + (large ? SMALL_CHUNKS : 0);
}

/* Frees chunks as early as the rules allow, and spoils them, so that a late reader is caught. */
static void reclaim(struct sock *sock)
{
	while (sock->tx_head && (!sock_unacked(sock) || seq_after(sock->endpoint->tx_consumed,
								  end_of(sock, sock->tx_head)))) {
		uint32_t id = sock->tx_head;
		bool large = chunk_is_large(id);

		sock->tx_head = store_of(sock)->chunks[id].next;
		store_of(sock)->chunks[id].size = 0;
		store_of(sock)->chunks[id].next = 0;
		id_return(&sock->app->send_chunks[large], id - class_base(large));
	}
}

static void extend(struct sock *sock, uint32_t position, bool large)
{
	uint32_t index = id_take(&sock->app->send_chunks[large], sock);
	uint32_t id = class_base(large) + index;

	require(index);
	chunk_describe(store_of(sock), id, position);
	if (sock->tx_head) {
		store_of(sock)->chunks[sock->tx_tail].next = id;
	} else {
		sock->tx_head = id;
		stream_restart(&sock->endpoint->tx, id);
	}
	sock->tx_tail = id;
}

void sock_write(struct sock *sock, uint32_t length)
{
	uint32_t position = sock->endpoint->tx.written;

	reclaim(sock);
	while (length) {
		uint32_t room, part;

		if (!sock->tx_head || position == end_of(sock, sock->tx_tail))
			extend(sock, position, length > 4 * SMALL_CHUNK);
		room = end_of(sock, sock->tx_tail) - position;
		part = min_of(length, room);
		memcpy(store_of(sock)->bytes + chunk_offset(sock->tx_tail) +
			       chunk_capacity(sock->tx_tail) - room,
		       pattern_at(sock->endpoint->tuple.local_port, sock->bytes_written), part);
		sock->bytes_written += part;
		position += part;
		length -= part;
	}
	sock->endpoint->tx.written = position;
	sock_kick(sock);
}

uint32_t sock_read(struct sock *sock, uint32_t limit)
{
	struct endpoint *endpoint = sock->endpoint;
	uint32_t length = min_of(sock_unread(sock), limit);

	if (!length)
		return 0;
	if (sock->rx_epoch != endpoint->rx.epoch || !sock->rx_cursor) {
		sock->rx_epoch = endpoint->rx.epoch;
		sock->rx_cursor = endpoint->rx.first;
	}
	for (uint32_t left = length, part; left; left -= part) {
		const uint8_t *bytes;

		part = left;
		bytes = stream_seek(store_of(sock), &sock->rx_cursor, endpoint->rx_consumed, &part);
		require(bytes);
		if (memcmp(bytes, pattern_at(endpoint->tuple.remote_port, sock->bytes_read),
			   part) != 0)
			fail_at(__FILE__, __LINE__, "wrong bytes among the %u from offset %" PRIu64,
				part, sock->bytes_read);
		sock->bytes_read += part;
		endpoint->rx_consumed += part;
	}
	sock_kick(sock);
	return length;
}
