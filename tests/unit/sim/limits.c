/* Users' limits on bandwidth and memory, under checked streams to and from one host. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/rig/app.h"
#include "tests/unit/rig/link.h"

#define ALICE 1001
#define BOB 1002
#define MOST_STREAMS 128
#define RATE UINT64_C(2000000)

enum way {
	OUT,
	IN,
	WAYS
};

static struct world {
	struct link link;
	struct host *host; /* the one with limits */
	struct limits limits;
	struct stack_io io;
	int pools[HOST_APPS]; /* a memfd under each program's chunks */
	struct app *alices[2], *bobs, *remote;
	bool readers_stall;
	uint32_t send_buffer;
	uint64_t most_memory;
	uint32_t count;
	struct pair {
		struct sock *sender, *receiver;
		uint64_t lately; /* bytes read in the last run() */
	} pairs[MOST_STREAMS];
} world;

static uint64_t memory_of(struct program *program)
{
	struct stat status;

	require(!fstat(world.pools[program->index], &status));
	return (uint64_t)status.st_blocks * S_BLKSIZE;
}

static uint64_t alices_memory(void)
{
	return memory_of(&world.alices[0]->program) + memory_of(&world.alices[1]->program);
}

static struct app *new_app(uid_t user)
{
	struct app *app = app_create(world.host);
	struct chunk_store *store = &app->program.arena->store;
	int fd = world.pools[app->program.index] = memfd_create("pools", MFD_CLOEXEC);

	require(!ftruncate(fd, sizeof(store->bytes)));
	require(mmap(store->bytes, sizeof(store->bytes), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED);
	madvise(store->bytes, sizeof(store->bytes), MADV_NOHUGEPAGE);
	app->program.user = user;
	require(account_join(&world.host->stack, &app->program));
	return app;
}

static void begin(uint32_t round_trip)
{
	struct host *other = host_create(2, 2);

	world = (struct world){ .host = host_create(1, 1), .send_buffer = 128 * KIB };
	world.io = host_stack_io;
	world.io.memory_of = memory_of;
	world.host->stack.io = &world.io;
	link_init(&world.link, world.host, other, 1);
	world.link.faults.delay = round_trip / 2;
	world.alices[0] = new_app(ALICE);
	world.alices[1] = new_app(ALICE);
	world.bobs = new_app(BOB);
	world.remote = app_create(other);
}

static void end(void)
{
	accounts_set_limits(&world.host->stack, NULL);
	link_free(&world.link);
	host_destroy(world.link.hosts[1]);
	host_destroy(world.host);
	for (int i = 0; i < HOST_APPS; i++) {
		if (world.pools[i])
			close(world.pools[i]);
	}
}

static void limit_alice(enum limit_kind kind, uint64_t value)
{
	require(limits_set(&world.limits, &(uid_t){ ALICE }, kind, value));
	accounts_set_limits(&world.host->stack, &world.limits);
}

static struct pair *add_pair(struct app *from, struct app *to)
{
	uint16_t port = (uint16_t)(++world.count);
	struct sock *listener = app_listen(to, port, 1);
	struct pair *pair = &world.pairs[port - 1];

	pair->sender = app_connect(from, port + 1000, &to->host->address, port);
	while (!(pair->receiver = sock_accept(listener)))
		require(link_step(&world.link, NEVER));
	return pair;
}

static void add_pairs(enum way way, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		struct app *alices = world.alices[i % 2];

		if (way == IN)
			add_pair(world.remote, alices);
		else
			add_pair(alices, world.remote);
	}
}

/* Returns how many bytes were read. */
static uint64_t run(uint64_t duration)
{
	uint64_t until = world.link.now + duration, total = 0;

	for (uint32_t i = 0; i < world.count; i++)
		world.pairs[i].lately = 0;
	while (world.link.now < until) {
		for (struct pair *pair = world.pairs; pair < world.pairs + world.count; pair++) {
			uint32_t got = world.readers_stall ? 0 : sock_read(pair->receiver, MIB);

			if (sock_unacked(pair->sender) < world.send_buffer / 2)
				sock_write(pair->sender, world.send_buffer / 2);
			pair->lately += got;
			total += got;
			assert_int_equal(pair->sender->endpoint->error, 0);
		}
		link_step(&world.link, min_of(until - world.link.now, MILLISECOND));
		if (world.readers_stall)
			world.most_memory = max_of(world.most_memory, alices_memory());
	}
	return total;
}

/* Stops writing, and checks that all that has been written arrives. */
static void finish_streams(void)
{
	world.readers_stall = false;
	world.send_buffer = 0;
	for (struct pair *pair = world.pairs; pair < world.pairs + world.count; pair++) {
		for (int rounds = 0; pair->receiver->bytes_read < pair->sender->bytes_written;
		     rounds++) {
			require(rounds < 1000);
			run(100 * MILLISECOND);
		}
	}
}

#define assert_near(value, wanted, percent)                        \
	assert_in_range(value, (wanted) * (100 - (percent)) / 100, \
			(wanted) * (100 + (percent)) / 100)

TEST(the_rate_holds_over_all_of_a_users_streams_and_they_share_it)
{
	const uint32_t counts[] = { 1, 2, 20 };

	for (enum way way = 0; way < WAYS; way++) {
		for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
			begin(200);
			limit_alice(LIMIT_BANDWIDTH, RATE);
			add_pairs(way, counts[i]);
			run(SECOND / 2);
			assert_near(run(2 * SECOND), 2 * RATE, 4);
			for (uint32_t n = 0; n < world.count; n++)
				assert_near(world.pairs[n].lately, 2 * RATE / world.count, 25);
			assert_int_equal(host_stat(world.host, retransmit_timeouts), 0);
			assert_true(host_stat(world.host, bandwidth_waits) > 0);
			finish_streams();
			end();
		}
	}
}

TEST(a_rate_of_a_few_jumbo_frames_a_second_is_reached)
{
	for (enum way way = OUT; way <= IN; way++) {
		begin(200);
		world.link.hosts[0]->mtu = world.link.hosts[1]->mtu = 9000;
		limit_alice(LIMIT_BANDWIDTH, RATE / 40);
		add_pairs(way, 1);
		run(2 * SECOND);
		assert_near(run(8 * SECOND), 8 * RATE / 40, 8);
		end();
	}
}

TEST(one_stream_reaches_the_rate_on_a_long_path)
{
	for (enum way way = OUT; way <= IN; way++) {
		begin(100 * MILLISECOND);
		world.send_buffer = 2 * MIB;
		limit_alice(LIMIT_BANDWIDTH, RATE / 2);
		add_pairs(way, 1);
		run(2 * SECOND);
		assert_near(run(6 * SECOND), 3 * RATE, 8);
		end();
	}
}

TEST(each_direction_has_the_whole_rate)
{
	begin(200);
	limit_alice(LIMIT_BANDWIDTH, RATE);
	add_pairs(OUT, 1);
	add_pairs(IN, 1);
	run(SECOND);
	assert_near(world.pairs[0].lately, RATE, 8);
	assert_near(world.pairs[1].lately, RATE, 8);
	end();
}

TEST(a_user_with_no_limit_is_not_held_back_beside_one_with)
{
	struct pair *bobs;

	begin(200);
	limit_alice(LIMIT_BANDWIDTH, RATE);
	add_pairs(OUT, 2);
	bobs = add_pair(world.bobs, world.remote);
	run(50 * MILLISECOND);
	assert_true(bobs->lately > 20 * RATE / 20);
	assert_true(world.pairs[0].lately + world.pairs[1].lately < 2 * RATE / 20);
	end();
}

TEST(a_pause_earns_only_a_short_burst)
{
	for (enum way way = 0; way < WAYS; way++) {
		begin(200);
		limit_alice(LIMIT_BANDWIDTH, RATE);
		add_pairs(way, 1);
		world.send_buffer = 0;
		run(5 * SECOND);
		world.send_buffer = MIB;
		assert_in_range(run(100 * MILLISECOND), RATE / 10, RATE / 10 * 3 / 2);
		end();
	}
}

TEST(a_long_wait_for_the_rate_limit_is_no_time_out)
{
	for (enum way way = 0; way < WAYS; way++) {
		begin(200);
		world.alices[0]->settings.user_timeout_ms = 500;
		world.alices[1]->settings.user_timeout_ms = 500;
		world.send_buffer = 16 * KIB;
		limit_alice(LIMIT_BANDWIDTH, 8000);
		add_pairs(way, 8);
		run(5 * SECOND);
		assert_near(run(33 * SECOND), 33 * 8000, 15);
		assert_int_equal(host_stat(world.host, retransmit_timeouts), 0);
		end();
	}
}

TEST(a_reload_changes_the_rate_of_open_streams_at_once)
{
	for (enum way way = 0; way < WAYS; way++) {
		begin(200);
		add_pairs(way, 4);
		run(2 * MILLISECOND);
		limit_alice(LIMIT_BANDWIDTH, 8000);
		run(SECOND);
		assert_true(run(SECOND) < 24000);
		limit_alice(LIMIT_BANDWIDTH, RATE);
		assert_near(run(SECOND), RATE, 12);
		limit_alice(LIMIT_BANDWIDTH, NO_LIMIT);
		assert_true(run(20 * MILLISECOND) > RATE);
		finish_streams();
		end();
	}
}

TEST(neither_a_scribbled_arena_nor_a_new_fast_path_lifts_the_rate)
{
	for (enum way way = 0; way < WAYS; way++) {
		uint64_t total = 0;

		begin(200);
		limit_alice(LIMIT_BANDWIDTH, RATE);
		add_pairs(way, 2);
		for (int i = 0; i < 10; i++) {
			memset(&world.alices[i % 2]->program.arena->advice, 0,
			       sizeof(struct advice));
			host_restart_fast_path(world.host);
			total += run(100 * MILLISECOND);
		}
		assert_near(total, RATE, 8);
		finish_streams();
		end();
	}
}

TEST(short_connections_pay_for_their_first_windows)
{
	const uint32_t size = 30000, count = 100;

	begin(200);
	limit_alice(LIMIT_BANDWIDTH, RATE);
	world.send_buffer = 0;
	for (uint32_t i = 0; i < count; i++) {
		struct pair *pair = add_pair(world.remote, world.alices[0]);

		sock_write(pair->sender, size);
		while (pair->receiver->bytes_read < size)
			run(100);
	}
	assert_near(world.link.now, size * count * SECOND / RATE, 12);
	end();
}

TEST(the_last_bytes_go_before_a_reset)
{
	struct pair *pair = world.pairs;

	begin(200);
	world.send_buffer = 0;
	limit_alice(LIMIT_BANDWIDTH, 20000);
	add_pairs(OUT, 1);
	sock_write(pair->sender, 3000);
	pair->sender->endpoint->settings.reset_on_close = true;
	sock_close(pair->sender);
	while (!sock_has(pair->receiver, STATUS_ENDED))
		require(link_step(&world.link, NEVER) || sock_has(pair->receiver, STATUS_ENDED));
	assert_int_equal(sock_read(pair->receiver, MIB), 3000);
	end();
}

static void fill_stalled_readers(uint64_t limit)
{
	begin(200);
	world.alices[0]->settings.receive_buffer = world.alices[1]->settings.receive_buffer = MIB;
	world.readers_stall = true;
	limit_alice(LIMIT_MEMORY, limit);
	add_pairs(IN, 16);
	run(SECOND / 2);
}

TEST(stalled_readers_keep_within_the_limit_and_lose_nothing)
{
	fill_stalled_readers(NO_LIMIT);
	assert_true(world.most_memory >= 15 * MIB);
	end();
	fill_stalled_readers(4 * MIB);
	assert_in_range(world.most_memory, MIB, 4 * MIB);
	assert_int_equal(host_stat(world.host, dropped_no_buffer), 0);
	finish_streams();
	end();
}

static int try_connect(struct app *app)
{
	static uint16_t port = 5000;

	return app_try_connect(app, ++port, &world.remote->host->address, 1);
}

TEST(past_the_limit_the_kernel_serves_until_the_pages_have_gone_back)
{
	struct stack *stack;

	fill_stalled_readers(NO_LIMIT);
	stack = &world.host->stack;
	limit_alice(LIMIT_MEMORY, 4 * MIB);
	assert_int_equal(host_stat(world.host, users_over_memory), 1);
	assert_false(account_admits_program(stack, ALICE));
	assert_int_equal(try_connect(world.alices[0]), CONTROL_USE_KERNEL);
	assert_int_equal(host_stat(world.host, kernel_user_memory), 2);
	assert_true(account_admits_program(stack, BOB));
	assert_true(try_connect(world.bobs) > 0);

	finish_streams();
	run(MEMORY_INTERVAL);
	assert_true(alices_memory() <= 2 * MIB);
	assert_int_equal(host_stat(world.host, users_over_memory), 0);
	assert_true(account_admits_program(stack, ALICE));
	assert_true(try_connect(world.alices[0]) > 0);
	end();
}

TEST(whatever_a_program_puts_in_its_arena_counts_and_shrinks_its_users_windows)
{
	struct sock *receiver;
	struct arena *arena;

	begin(200);
	limit_alice(LIMIT_MEMORY, 2 * MIB);
	receiver = add_pair(world.remote, world.alices[0])->receiver;
	arena = world.alices[1]->program.arena;
	memset(arena->store.bytes + POOL_BYTES, 1, (size_t)2 * MIB);
	world.send_buffer = 0;
	run(2 * MEMORY_INTERVAL);
	assert_int_equal(host_stat(world.host, users_over_memory), 1);

	world.send_buffer = MIB;
	assert_true(run(10 * MILLISECOND) > 256 * KIB);
	world.alices[0]->program.arena->advice.buffer_cap = 0;
	world.readers_stall = true;
	run(10 * MILLISECOND);
	assert_in_range(sock_unread(receiver), LEAST_BUFFER_CAP / 2, LEAST_BUFFER_CAP);
	finish_streams();
	end();
}
