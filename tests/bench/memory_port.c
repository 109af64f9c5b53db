#include "tests/bench/memory_port.h"

#include "tests/bench/tool.h"

#define SLOW_PATH_INTERVAL (2 * MILLISECOND)
#define CLOCK_TRIALS 1000

struct end client, server;

static enum checksum_state checksums;
static uint64_t clock_cost; /* what the stopwatch shows for nothing */

static void flush(struct engine *engine)
{
	struct end *end = engine == &client.host->engine ? &client : &server;
	struct tx_batch *batch = &engine->tx;

	for (uint32_t i = 0; i < batch->count; i++)
		end->frames[end->count++] = (struct rx_frame){ batch->frames[i].bytes,
							       batch->frames[i].length, checksums };
	require(end->count + BURST <= FRAME_SLOTS);
	for (uint32_t i = 0; i < BURST; i++)
		batch->frames[i].bytes = end->slots[end->count + i];
	batch->count = 0;
	batch->room = BURST;
}

static void init(struct end *end, struct end *other, uint8_t station, bool offload)
{
	end->host = host_create(station, station);
	end->app = app_create(end->host);
	end->other = other;
	end->io = host_engine_io;
	end->io.flush = flush;
	end->host->engine.io = &end->io;
	end->host->engine.checksum_offload = offload;
	flush(&end->host->engine);
}

void ends_init(bool offload)
{
	checksums = offload ? CHECKSUM_VERIFIED : CHECKSUM_UNCHECKED;
	init(&client, &server, 2, offload);
	init(&server, &client, 1, offload);
	clock_cost = NEVER;
	for (int i = 0; i < CLOCK_TRIALS; i++) {
		uint64_t start = nanoseconds_now(), taken = nanoseconds_now() - start;

		clock_cost = min_of(clock_cost, taken);
	}
}

/* Runs one fast path as accel-fastpath's loop would, until it has no work. */
static void run(struct end *end)
{
	struct engine *engine = &end->host->engine;
	struct end *from = end->other;
	uint64_t start = nanoseconds_now(), taken;
	uint32_t next = 0;

	engine->now = end->host->now;
	for (bool worked = true; worked;) {
		uint32_t count = min_of(from->count - next, BURST);

		if (count)
			engine_receive(engine, &from->frames[next], count);
		next += count;
		worked = engine_serve(engine) || count;
		engine_flush(engine);
	}
	taken = nanoseconds_now() - start;
	end->nanoseconds += taken - min_of(taken, clock_cost);
	/* Reusing the slots from the first keeps the frames in the cache. */
	from->count = 0;
	flush(&from->host->engine);
}

void ends_exchange(struct end *first)
{
	run(first);
	for (struct end *end = first; end->count; end = end->other)
		run(end->other);
}

void ends_settle(void)
{
	for (bool sent = true; sent;) {
		host_run(client.host);
		host_run(server.host);
		sent = client.count || server.count;
		if (sent)
			ends_exchange(client.count ? &server : &client);
	}
}

void ends_pass_time(uint64_t microseconds)
{
	static uint64_t unsettled;

	client.host->now += microseconds;
	server.host->now += microseconds;
	unsettled += microseconds;
	if (unsettled < SLOW_PATH_INTERVAL)
		return;
	unsettled = 0;
	/* Run the fast paths' timers here, so that their work is timed. */
	ends_exchange(&client);
	ends_exchange(&server);
	ends_settle();
}
