/*
 * Random conversations between two hosts, and inside one, over a faulty link. A program acts on a
 * socket only after an event, as with edge-triggered epoll, or after a pause of its own choice.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "tests/unit/rig/app.h"
#include "tests/unit/rig/link.h"

#define PORT 80
#define MOST_CONNECTIONS 6
#define SEND_BUFFER (200 * KIB)

/* Far beyond any run that makes progress. */
#define MOST_STEPS 1000000

/* One end of a connection. It writes `to_write` bytes, shuts down, reads to the end and closes. */
struct talker {
	struct sock *sock;
	uint32_t to_write, largest_call;
	uint64_t resume_at;
	bool closed;
};

struct plan {
	struct link_faults faults;
	bool narrow;   /* the lines are slow, and their queues short */
	bool restarts; /* of the fast paths */
	bool limited;  /* in bandwidth, memory or both */
	bool abrupt;   /* ends close at any time, with or without a reset */
};

struct conversation {
	uint64_t seed;
	struct plan plan;
	enum congestion congestion;
	struct link link;
	struct app *apps[2];
	struct limits limits;
	struct sock *listener;
	uint32_t count;
	struct talker talkers[MOST_CONNECTIONS][2]; /* by the client's port - 1: client, server */
};

/* Totals over all seeds, to check that the runs have met the faults that they are meant to. */
static struct outcome {
	uint64_t lost, overflowed, marked, wraps, streams[CONGESTION_END];
	uint64_t fast_retransmits, timeouts, probes, out_of_order, reports, waits, undone;
} total;

static void write_some(struct conversation *run, struct talker *talker)
{
	struct sock *sock = talker->sock;
	uint32_t left = talker->to_write - (uint32_t)sock->bytes_written;

	if (!left) {
		if (!(sock->endpoint->requests & REQUEST_SHUT_WRITE))
			sock_request(sock, REQUEST_SHUT_WRITE);
	} else if (sock_unacked(sock) < SEND_BUFFER) {
		sock_write(sock, 1 + random_below(&run->seed, min_of(left, talker->largest_call)));
		talker->resume_at = run->link.now;
	} else {
		sock->endpoint->space_at = sock->endpoint->tx.written - SEND_BUFFER / 2;
		sock->endpoint->requests |= REQUEST_SPACE;
		sock_kick(sock);
	}
}

static void talk(struct conversation *run, struct talker *talker, const struct talker *other)
{
	struct sock *sock = talker->sock;

	if (!sock || talker->closed)
		return;
	if (talker->resume_at == NEVER ? !sock_take_event(sock) : talker->resume_at > run->link.now)
		return;
	talker->resume_at = NEVER;
	if (run->plan.abrupt && (sock->endpoint->error || random_chance(&run->seed, 3))) {
		sock->endpoint->settings.reset_on_close = random_chance(&run->seed, 30);
		sock_close(sock);
		talker->closed = true;
		return;
	}
	assert_int_equal(sock->endpoint->error, 0);
	if (!sock_has(sock, STATUS_CONNECTED))
		return;
	write_some(run, talker);
	if (sock_read(sock, 1 + random_below(&run->seed, talker->largest_call)))
		talker->resume_at = run->link.now;

	if (talker->resume_at != NEVER) {
		talker->resume_at +=
			random_below(&run->seed, random_chance(&run->seed, 2) ? SECOND : 200);
	} else if (sock_has(sock, STATUS_PEER_FIN) && sock->bytes_written == talker->to_write) {
		assert_int_equal(sock->bytes_read, other->sock->bytes_written);
		total.streams[sock->endpoint->congestion]++;
		total.wraps += sock->endpoint->rx_consumed < sock->bytes_read;
		sock_close(sock);
		talker->closed = true;
	}
}

static uint32_t random_size(uint64_t *seed, uint32_t most_bits)
{
	return random_below(seed, 1u << (most_bits - random_below(seed, 8)));
}

static void choose_settings(struct conversation *run, struct app *app)
{
	uint64_t *seed = &run->seed;

	app->settings = (struct tcp_settings){
		.receive_buffer = random_chance(seed, 50) ? random_size(seed, 17) : 0,
		/* With keep-alive, an end notices an abrupt close even if the reset is lost. */
		.keepalive = run->plan.abrupt,
		.congestion = run->congestion,
		.max_segment = random_chance(seed, 20) ? 300 + random_below(seed, 1000) : 0,
	};
}

static void set_limits(struct conversation *run)
{
	uint64_t *seed = &run->seed;

	for (uid_t user = 0; user < 2; user++) {
		struct app *app = run->apps[user];

		if (random_chance(seed, 70))
			limits_set(&run->limits, &user, LIMIT_BANDWIDTH,
				   8000 + random_size(seed, 24));
		if (random_chance(seed, 50))
			limits_set(&run->limits, &user, LIMIT_MEMORY, 1 + random_size(seed, 21));
		app->program.user = user;
		require(account_join(&app->host->stack, &app->program));
		accounts_set_limits(&app->host->stack, &run->limits);
	}
}

static bool all_have_closed(const struct conversation *run)
{
	for (uint32_t i = 0; i < run->count; i++) {
		if (!run->talkers[i][0].closed ||
		    (run->talkers[i][1].sock && !run->talkers[i][1].closed))
			return false;
	}
	return true;
}

static void start(struct conversation *run, struct host *client, struct host *server)
{
	const struct tuple first = { client->address, server->address, htons(1), htons(PORT) };
	const struct tuple reversed = tuple_reversed(&first);
	uint64_t *seed = &run->seed;

	/* Make the first connection's sequence numbers wrap early on. */
	host_aim_isn(client, &first, -random_below(seed, 20000));
	host_aim_isn(server, &reversed, -random_below(seed, 20000) - 16 * run->link.faults.delay);
	run->apps[0] = app_create(client);
	run->apps[1] = app_create(server);
	if (run->plan.limited)
		set_limits(run);
	run->congestion = random_below(seed, CONGESTION_END);
	choose_settings(run, run->apps[1]);
	run->listener = app_listen(run->apps[1], PORT, MOST_CONNECTIONS);
	run->count = 1 + random_below(seed, MOST_CONNECTIONS);
	for (uint32_t i = 0; i < run->count; i++) {
		for (int end = 0; end < 2; end++) {
			run->talkers[i][end].to_write =
				random_chance(seed, 10) ? 0 : random_size(seed, 20);
			run->talkers[i][end].largest_call = 500 + random_size(seed, 18);
		}
		/* Mostly both ends use the same algorithm, as DCTCP needs. */
		if (random_chance(seed, 10))
			run->congestion = random_below(seed, CONGESTION_END);
		choose_settings(run, run->apps[0]);
		run->talkers[i][0].sock = app_connect(run->apps[0], i + 1, &server->address, PORT);
	}
}

/* Returns how long the programs would sleep. */
static uint64_t run_programs(struct conversation *run)
{
	uint64_t wake_at = NEVER;
	struct sock *sock;

	host_run(run->link.hosts[0]);
	host_run(run->link.hosts[1]);
	while ((sock = sock_accept(run->listener)))
		run->talkers[ntohs(sock->endpoint->tuple.remote_port) - 1][1].sock = sock;
	for (uint32_t i = 0; i < run->count; i++) {
		for (int end = 0; end < 2; end++) {
			struct talker *talker = &run->talkers[i][end];

			talk(run, talker, &run->talkers[i][!end]);
			if (talker->sock)
				wake_at = min_of(wake_at, talker->resume_at);
		}
	}
	return wake_at == NEVER ? NEVER : wake_at - run->link.now;
}

static bool step(struct conversation *run)
{
	uint64_t limit = run_programs(run);

	/* If the programs have just woken a daemon, let no time pass before it runs. */
	if (run->link.hosts[0]->fast_rung || run->link.hosts[0]->slow_rung ||
	    run->link.hosts[1]->fast_rung || run->link.hosts[1]->slow_rung)
		limit = 0;
	return link_step(&run->link, limit);
}

static void narrow(struct conversation *run)
{
	uint64_t *seed = &run->seed;

	for (int side = 0; side < 2; side++) {
		struct station *station = &run->link.stations[side];

		station->down.megabits = 10 + random_size(seed, 13);
		station->down.buffer = 8 * KIB + random_size(seed, 19);
		station->down.mark_above = random_below(seed, station->down.buffer);
		station->up.megabits = station->down.megabits * (1 + random_below(seed, 10));
		run->link.hosts[side]->netdev_slots = BURST + random_size(seed, 10);
	}
}

static void converse(uint64_t seed, struct plan plan)
{
	struct conversation run = { .seed = seed, .plan = plan };
	struct host *hosts[2] = { host_create(1, seed), host_create(2, ~seed) };

	if (seed % 3 == 1) {
		host_use_ipv6(hosts[0]);
		host_use_ipv6(hosts[1]);
	}
	link_init(&run.link, hosts[0], hosts[1], random_next(&run.seed));
	run.link.faults = plan.faults;
	run.link.faults.delay = 20 + random_size(&run.seed, 15);
	if (plan.narrow)
		narrow(&run);
	for (int side = 0; side < 2; side++) {
		hosts[side]->slow_path_delay = random_below(&run.seed, 100);
		hosts[side]->engine.has_tso = seed >> side & 1;
	}
	start(&run, hosts[0], hosts[1]);
	for (int steps = 0; step(&run); steps++) {
		require(steps < MOST_STEPS);
		/*
		 * Lift the limits at the end, or the timer that measures memory would run for ever.
		 */
		for (int side = 0; plan.limited && side < 2 && all_have_closed(&run); side++)
			accounts_set_limits(&hosts[side]->stack, NULL);
		if (plan.restarts && steps < 2000 && random_chance(&run.seed, 1))
			host_restart_fast_path(hosts[steps % 2]);
	}
	require(all_have_closed(&run));

	total.lost += run.link.lost;
	total.overflowed += run.link.overflowed;
	total.marked += run.link.marked;
	for (int side = 0; side < 2; side++) {
		total.fast_retransmits += host_stat(hosts[side], fast_retransmits);
		total.timeouts += host_stat(hosts[side], retransmit_timeouts);
		total.probes += host_stat(hosts[side], zero_window_probes);
		total.out_of_order += host_stat(hosts[side], rx_out_of_order);
		total.reports += host_stat(hosts[side], congestion_reports);
		total.undone += host_stat(hosts[side], spurious_timeouts);
		total.waits += host_stat(hosts[side], bandwidth_waits);
		host_assert_empty(hosts[side]);
		host_destroy(hosts[side]);
	}
	link_free(&run.link);
}

static void run_clean(uint64_t seed)
{
	total = (struct outcome){ 0 };
	converse(seed, (struct plan){ 0 });
	assert_int_equal(total.fast_retransmits + total.timeouts + total.out_of_order, 0);
}

TEST(a_clean_link_needs_no_retransmission)
{
	for_each_seed(60, run_clean);
}

static void run_rough(uint64_t seed)
{
	uint64_t dice = ~seed;
	struct plan plan = { .faults.loss = seed % 11 };

	plan.narrow = random_chance(&dice, 50);
	plan.restarts = random_chance(&dice, 20);
	plan.faults.reordering = random_chance(&dice, 70) ? random_below(&dice, 31) : 0;
	plan.faults.duplication = random_chance(&dice, 30) ? random_below(&dice, 5) : 0;
	plan.faults.corruption = random_chance(&dice, 30);
	plan.faults.stripped |= random_chance(&dice, 30) ? OPTION_SACK : 0;
	plan.faults.stripped |= random_chance(&dice, 30) ? OPTION_TIMESTAMP : 0;
	plan.faults.stripped |= random_chance(&dice, 30) ? OPTION_SCALE : 0;
	converse(seed, plan);
}

TEST(streams_are_exact_under_every_fault)
{
	total = (struct outcome){ 0 };
	for_each_seed(SANITIZED ? 200 : 2000, run_rough);
	if (getenv("SEED"))
		return;
	for (uint32_t id = CONGESTION_CUBIC; id < CONGESTION_END; id++) {
		print_message("# %s: %" PRIu64 " streams\n", congestion_name(id),
			      total.streams[id]);
		require(total.streams[id]);
	}
	print_message("# %" PRIu64 " streams wrapped; frames: %" PRIu64 " lost, %" PRIu64
		      " overflowed, %" PRIu64 " marked\n",
		      total.wraps, total.lost, total.overflowed, total.marked);
	require(total.wraps && total.lost && total.overflowed && total.marked);
	require(total.fast_retransmits && total.timeouts && total.probes && total.reports);
}

static void run_changing_delay(uint64_t seed)
{
	uint64_t dice = ~seed;
	struct plan plan = { .faults.loss = seed % 4, .faults.delay_changes = 1 + seed % 20 };

	plan.narrow = random_chance(&dice, 50);
	plan.restarts = random_chance(&dice, 20);
	plan.faults.keeps_order = random_chance(&dice, 50);
	plan.faults.stripped |= random_chance(&dice, 50) ? OPTION_SACK : 0;
	plan.faults.stripped |= random_chance(&dice, 50) ? OPTION_TIMESTAMP : 0;
	converse(seed, plan);
}

TEST(streams_are_exact_while_the_delay_changes)
{
	total = (struct outcome){ 0 };
	for_each_seed(SANITIZED ? 40 : 300, run_changing_delay);
	require(total.undone || getenv("SEED"));
}

static void run_limited(uint64_t seed)
{
	converse(seed, (struct plan){ { .loss = seed % 7, .reordering = seed % 2 * 10 },
				      .restarts = seed % 5 == 0,
				      .limited = true });
}

TEST(streams_are_exact_under_users_limits)
{
	total = (struct outcome){ 0 };
	for_each_seed(SANITIZED ? 30 : 150, run_limited);
	require(total.waits || getenv("SEED"));
}

static void run_abrupt(uint64_t seed)
{
	converse(seed, (struct plan){ { .loss = seed % 11, .reordering = 10 }, .abrupt = true });
}

TEST(abrupt_ends_leave_nobody_waiting_and_nothing_behind)
{
	for_each_seed(SANITIZED ? 60 : 150, run_abrupt);
}
