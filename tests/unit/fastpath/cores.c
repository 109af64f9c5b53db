/* Streams to a host whose cores run in any order, and change in number at any moment. */
#include <stdlib.h>

#include "slowpath/cc/cc.h"
#include "tests/unit/rig/cores.h"

#define FLOWS 13u
#define WRITES 12u
#define SERVER_PORT 80
#define MOST_STEPS 1000000

/* Any longer wait would be for a timer of the slow path, to repair what was lost. */
#define LONGEST_WAIT (20 * MILLISECOND)

static struct world {
	uint64_t seed;
	struct host *host, *far;
	struct cores *cores;
	struct sock *listener;
	struct end {
		struct sock *sock;
		uint32_t writes;
	} ends[FLOWS][2];
	uint32_t queue_shift; /* changes the queue on which each flow arrives */
} world;

static struct {
	uint64_t changes, passes, follows, bytes[RIG_CORES];
} total;

static uint32_t roll(uint32_t limit)
{
	return random_below(&world.seed, limit);
}

/* One step of a program. It reads only after an event, and writes only once all is acknowledged. */
static bool talk(struct end *end)
{
	if (!end->sock)
		return false;
	if (sock_take_event(end->sock)) {
		sock_read(end->sock, UINT32_MAX);
		return true;
	}
	if (end->writes == WRITES || !sock_has(end->sock, STATUS_CONNECTED) ||
	    sock_unacked(end->sock))
		return false;
	end->writes++;
	sock_write(end->sock, 1 + roll(roll(3) ? 1000 : 100000));
	return true;
}

static bool accept_one(void)
{
	struct sock *sock = sock_accept(world.listener);

	if (sock)
		world.ends[ntohs(sock->endpoint->tuple.remote_port) - 1][1].sock = sock;
	return sock;
}

static uint32_t queue_of(const struct frame *frame)
{
	struct segment segment;

	require(wire_parse(frame->bytes, frame->length, &world.host->shm->interfaces[0].mac,
			   CHECKSUM_UNCHECKED, &segment) == WIRE_TCP);
	return (ntohs(segment.tuple.remote_port) + world.queue_shift) %
	       world.cores->steering.queues;
}

static bool run_far_host(void)
{
	struct frame *frame;
	bool any = false;

	host_run(world.far);
	for (; (frame = host_take_frame(world.host)); free(frame), any = true)
		host_receive(world.far, &(struct rx_frame){ frame->bytes, frame->length }, 1);
	for (; (frame = host_take_frame(world.far)); any = true)
		list_append(&world.cores->rx[queue_of(frame)], &frame->link);
	return any;
}

enum actor {
	FAR_HOST,
	LISTENER,
	FIRST_CORE,
	FIRST_QUEUE = FIRST_CORE + RIG_CORES,
	FIRST_END = FIRST_QUEUE + RIG_CORES,
	ACTORS = FIRST_END + 2 * FLOWS,
};

/* Runs one step of @actor. Returns whether that had anything to do. */
static bool act(uint32_t actor)
{
	if (actor >= FIRST_END)
		return talk(&world.ends[(actor - FIRST_END) / 2][(actor - FIRST_END) % 2]);
	if (actor >= FIRST_QUEUE)
		return cores_transmit(world.cores, actor - FIRST_QUEUE);
	if (actor >= FIRST_CORE)
		return cores_run(world.cores, actor - FIRST_CORE);
	return actor == LISTENER ? accept_one() : run_far_host();
}

static bool anyone_acts(void)
{
	uint32_t first = roll(ACTORS);

	/* Go round twice, since the far host may do work and still return false. */
	for (uint32_t step = 0; step < 2 * ACTORS; step++) {
		if (act((first + step) % ACTORS))
			return true;
	}
	return false;
}

static bool is_finished(void)
{
	for (uint32_t i = 0; i < 2 * FLOWS; i++) {
		const struct end *end = &world.ends[i / 2][i % 2],
				 *other = &world.ends[i / 2][!(i % 2)];

		if (end->writes < WRITES || !other->sock || sock_unacked(end->sock) ||
		    other->sock->bytes_read != end->sock->bytes_written)
			return false;
	}
	return true;
}

static void begin(uint64_t seed)
{
	struct app *clients;

	world = (struct world){ seed, host_create(1, seed), host_create(2, ~seed) };
	world.far->now = world.host->now = max_of(world.far->now, world.host->now);
	/* TIMELY paces, and so keeps flows on the timing wheels. */
	world.host->stack.cc = roll(2) ? &cc_timely : &cc_cubic;
	world.cores = cores_create(world.host, 1 + roll(RIG_CORES));
	world.cores->tx_slots = roll(2) ? BURST : UINT32_MAX;
	world.listener = app_listen(app_create(world.host), SERVER_PORT, FLOWS);
	clients = app_create(world.far);
	world.far->stack.now = world.host->stack.now = world.host->now;
	for (uint32_t i = 0; i < FLOWS; i++)
		world.ends[i][0].sock =
			app_connect(clients, (uint16_t)(i + 1), &world.host->address, SERVER_PORT);
}

/*
 * Changes the number of cores, and checks that the inactive ones keep no work. The streams would
 * often not show such a fault, since other events serve the flow too.
 */
static void change_cores(uint32_t count)
{
	cores_change(world.cores, count);
	for (uint32_t index = count; index < RIG_CORES; index++) {
		struct engine *engine = world.cores->steering.engines[index];

		assert_int_equal(engine_deadline(engine), NEVER);
		assert_int_equal(engine->tx_backlog_head + engine->held_count + engine->wake_count,
				 0);
		assert_int_equal(events_queued(&engine->events) + engine->tx.count, 0);
		assert_false(bitset_pending(&engine->kicks) || bitset_pending(&engine->timers));
	}
}

static void converse(bool queues_change)
{
	for (int steps = 0; !is_finished(); steps++) {
		uint64_t wait;

		require(steps < MOST_STEPS);
		if (!roll(30))
			change_cores(1 + roll(RIG_CORES));
		world.queue_shift += queues_change && !roll(200);
		if (anyone_acts())
			continue;
		wait = min_of(cores_idle_time(world.cores), host_idle_time(world.far));
		require(wait < LONGEST_WAIT || queues_change);
		world.far->now = world.host->now += wait;
	}
}

static void end(void)
{
	total.changes += host_stat(world.host, cores_removed);
	total.passes += host_stat(world.host, core_passes);
	total.follows += host_stat(world.host, core_follows);
	for (uint32_t index = 0; index < RIG_CORES; index++)
		total.bytes[index] += shm_stat(world.host->shm, STAT_core0_bytes + 2 * index);
	while (anyone_acts())
		continue;
	cores_destroy(world.cores);
	host_destroy(world.host);
	host_destroy(world.far);
}

static void assert_no_repair(const struct host *host)
{
	assert_int_equal(host_stat(host, rx_out_of_order), 0);
	assert_int_equal(host_stat(host, fast_retransmits), 0);
	assert_int_equal(host_stat(host, tail_probes), 0);
	assert_int_equal(host_stat(host, retransmit_timeouts), 0);
	assert_int_equal(host_stat(host, dropped_queue_full), 0);
	assert_int_equal(host_stat(host, core_follows), 0);
}

static void run_steady(uint64_t seed)
{
	begin(seed);
	converse(false);
	assert_no_repair(world.host);
	assert_no_repair(world.far);
	end();
}

TEST(nothing_is_reordered_lost_or_left_waiting)
{
	for_each_seed(SANITIZED ? 15 : 100, run_steady);
	require(getenv("SEED") || (total.changes && total.passes && total.bytes[RIG_CORES - 1]));
}

static void run_shifting(uint64_t seed)
{
	begin(seed);
	converse(true);
	end();
}

TEST(a_flow_that_arrives_on_another_queue_moves_to_its_core)
{
	for_each_seed(SANITIZED ? 8 : 20, run_shifting);
	require(getenv("SEED") || total.follows);
}

TEST(frames_stay_in_the_netdev_while_a_core_has_no_room_for_them)
{
	struct ring *inbox;

	begin(1);
	world.cores->steering.queues = 1;
	cores_change(world.cores, 2);
	inbox = &world.cores->steering.inboxes[1].frames;

	ring_commit_many(inbox, RING_SLOTS - BURST_SLOTS);
	assert_true(flow_steering_has_room(&world.host->engine));
	ring_commit_many(inbox, 1);
	assert_false(flow_steering_has_room(&world.host->engine));

	ring_pop_many(inbox, ring_count(inbox));
	end();
}
