#include "tests/fuzz/arena/scribbler.h"

#define ENDPOINTS 12u
#define CHUNKS 16u

struct app *scribbler;
struct arena *arena;
static uint32_t current, chunks_used, tails[ENDPOINTS];

void scribbler_begin(void)
{
	world.has_scribbler = true;
	scribbler = world_create_app();
	arena = scribbler->program.arena;
	current = 2;
	chunks_used = 0;
	memset(tails, 0, sizeof(tails));
}

uint32_t take_endpoint(void)
{
	if (take_one_in(3))
		current = take_below(ENDPOINTS);
	return current;
}

/* A doorbell can be rung whether or not the daemon has asked for it. */
void ring(uint32_t id, bool fast, bool slow)
{
	struct sock sock = { .app = scribbler, .id = id };

	if (fast) {
		arena->to_fast[0].armed = true;
		sock_kick(&sock);
	}
	if (slow) {
		arena->to_slow.armed = true;
		sock_post(&sock);
	}
}

void ring_as_chosen(void)
{
	uint32_t skipped = take_below(4);

	ring(take_one_in(16) ? take32() % BITSET_IDS : current, !(skipped & 1), !(skipped & 2));
}

static uint32_t nth_chunk(uint32_t pool, uint32_t nth, bool large)
{
	return pool + (large ? SMALL_CHUNKS : 1) + nth;
}

static uint32_t take_chunk(void)
{
	uint32_t kind = take8();

	return nth_chunk(kind & 1 ? RX_POOL : TX_POOL, kind / 4 % CHUNKS, kind & 2);
}

#define PLACE(object)                     \
	{                                 \
		&(object), sizeof(object) \
	}

/* Picks a word of the arena. The daemons read only a tiny part of it, so most picks are there. */
static uint32_t *take_place(void)
{
	uint32_t id = take_endpoint(), slot = take_below(4);
	struct endpoint *endpoint = &arena->endpoints[id];
	const struct {
		void *start;
		size_t size;
	} places[] = {
		{ &endpoint->status, CACHE_LINE },
		PLACE(endpoint->requests),
		PLACE(endpoint->rx_consumed),
		PLACE(endpoint->tx),
		{ &endpoint->requests, CACHE_LINE },
		PLACE(endpoint->settings),
		PLACE(*endpoint),
		PLACE(arena->store.chunks[tails[id]]),
		PLACE(arena->store.chunks[take_chunk()]),
		{ &arena->daemon_generation, 5 * sizeof(uint32_t) },
		{ &arena->to_fast[0], offsetof(struct mailbox, lanes[2]) },
		{ &arena->to_slow, offsetof(struct mailbox, lanes[1]) },
		PLACE(arena->more_watchers[id]),
		PLACE(arena->ready_sets[slot]),
		PLACE(arena->holders[slot].endpoints[0]),
		PLACE(arena->accept_queues[slot].consumed),
		PLACE(arena->accept_queues[slot]),
		{ &arena->send_pools[slot % 2], CACHE_LINE },
		{ &arena->send_chunk_owners[first_of_class(slot % 2)], CACHE_LINE },
		PLACE(*arena),
	};
	uint32_t choice = take_below(ARRAY_SIZE(places));
	size_t words = places[choice].size / sizeof(uint32_t);
	size_t index = words <= 256 ? take8() : take_one_in(2) ? take32() : take_below(64);

	return (uint32_t *)places[choice].start + index % words;
}

static void spoil(uint32_t *word)
{
	static const uint32_t limits[] = {
		0,
		UINT32_MAX,
		INT32_MAX,
		STREAM_MAX,
		sizeof(arena->store.bytes),
		POOL_CHUNKS,
		ARRAY_SIZE(arena->store.chunks),
		MAX_ENDPOINTS,
		MAX_PROCESSES,
		LARGE_CHUNK,
	};

	switch (take_below(6)) {
	case 0:
		*word += (uint32_t)(int8_t)take8();
		break;
	case 1:
		*word ^= 1u << take_below(32);
		break;
	case 2:
		*word = take_from(limits);
		break;
	case 3:
		*word = take_chunk();
		break;
	case 4:
		*word = *take_place();
		break;
	default:
		break;
	}
	*word += take_error();
}

void overwrite(void)
{
	spoil(take_place());
}

void scribble(void)
{
	overwrite();
	ring_as_chosen();
}

/*
 * The rig's own calls trust the arena, so the following ones do the same work without trusting it.
 */

void append(uint32_t id, uint32_t length)
{
	struct endpoint *endpoint = &arena->endpoints[id];
	uint32_t chunk = nth_chunk(TX_POOL, chunks_used++ % CHUNKS, length > SMALL_CHUNK);

	chunk_describe(&arena->store, chunk, endpoint->tx.written);
	arena->store.chunks[chunk].size = length;
	if (tails[id] && endpoint->tx.written != endpoint->tx_consumed)
		arena->store.chunks[tails[id]].next = chunk;
	else
		stream_restart(&endpoint->tx, chunk);
	tails[id] = chunk;
	endpoint->tx.written += length;
}

void write_some(void)
{
	uint32_t id = take_endpoint();

	append(id, 1 + take_size(take_one_in(16) ? 24 : 16));
	/*
	 * Corrupt the chunk now: the fast path reads it so soon that a later step would be too
	 * late.
	 */
	if (take_one_in(4))
		spoil((uint32_t *)&arena->store.chunks[tails[id]] +
		      take_below(sizeof(struct chunk) / sizeof(uint32_t)));
	ring_as_chosen();
}

void read_some(void)
{
	struct endpoint *endpoint = &arena->endpoints[take_endpoint()];

	endpoint->rx_consumed +=
		min_of(endpoint->rx.written - endpoint->rx_consumed, take_size(18));
	ring_as_chosen();
}
