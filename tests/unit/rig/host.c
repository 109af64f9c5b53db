#include <stdlib.h>
#include <sys/mman.h>

#include "slowpath/tcp/conn.h"
#include "tests/unit/rig/app.h"

/* Daemons that are still busy after this many rounds at one instant will never stop. */
#define MOST_ROUNDS 100000

/* As in slowpath/main.c. */
#define SLOW_PATH_TICK (2 * MILLISECOND)

struct host *host_create(uint8_t number, uint64_t seed)
{
	struct host *host = sparse_alloc(sizeof(*host));
	struct stack *stack = &host->stack;

	host->shm = sparse_alloc(sizeof(*host->shm));
	host->shm->interfaces[0].mac = station_mac(number);
	host->shm->slow_state = SLOW_ASLEEP;
	for (size_t i = 0; i < ARRAY_SIZE(host->shm->hash_keys); i++)
		host->shm->hash_keys[i] = random_next(&seed);
	for (size_t i = 0; i < sizeof(stack->secret); i++)
		stack->secret[i] = (uint8_t)random_next(&seed);
	host->address = station_address(number);
	host->mtu = NETDEV_MTU;
	/*
	 * Flows keep the low 32 bits of the time. Start so that those wrap within the first second.
	 */
	host->now = (UINT64_C(1) << 33) - random_below(&seed, SECOND);
	list_init(&host->sent);
	list_init(&host->reflected);
	host->slow_path_due = NEVER;
	host->seed = seed;

	stack->now = host->now;
	stack->cc = &cc_cubic;
	stack->time_wait = HOST_TIME_WAIT;
	require(stack_init(stack, host->shm, &host_stack_io));
	engine_init(&host->engine, host->shm, &host_engine_io);
	return host;
}

struct address host_address_of(const struct host *host, uint8_t number)
{
	struct address address = host->address;

	address.words[3] = station_address(number).words[3];
	return address;
}

void host_use_ipv6(struct host *host)
{
	host->address.words[0] = htonl(0x20010db8);
	host->address.words[2] = 0;
}

void host_assert_empty(struct host *host)
{
	assert_int_equal(host_stat(host, connections), 0);
	assert_int_equal(host_stat(host, connections_time_wait), 0);
	assert_int_equal(host_stat(host, connections_half_open), 0);
	assert_int_equal(host_stat(host, connections_orphaned), 0);
	assert_int_equal(host_stat(host, ports_reserved), 0);
	assert_int_equal(host->reserved_ports, 0);
	assert_int_equal(host->muted_sockets, 0);
	assert_int_equal(host->steered_flows, 0);
	assert_int_equal(host->stack.timers.count, 0);
	assert_int_equal(ids_in_use(&host->stack.flows), 0);
	for (uint32_t index = 0; index < HOST_APPS; index++) {
		struct app *app = host->apps[index];

		if (!app)
			continue;
		assert_int_equal(app_receive_chunks(app), 0);
		assert_int_equal(ids_in_use(&app->program.endpoints),
				 ids_in_use(&app->program.accept_queues));
	}
}

void host_destroy(struct host *host)
{
	host->slow_path_held = false;
	for (uint32_t index = 0; index < HOST_APPS; index++) {
		if (host->apps[index])
			app_die(host->apps[index]);
	}
	stack_abort_all(&host->stack);
	host_assert_empty(host);
	assert_int_equal(host_stat(host, listeners), 0);
	assert_int_equal(host_stat(host, listeners), 0);

	for (uint32_t index = 0; index < HOST_APPS; index++) {
		if (host->apps[index])
			app_free(host->apps[index]);
	}
	host_discard_frames(host);
	list_for_each(frame, &host->reflected, struct frame, link)
		free(frame);
	stack_free(&host->stack);
	sparse_free(host->shm, sizeof(*host->shm));
	sparse_free(host, sizeof(*host));
}

void host_receive_reflected(struct host *host)
{
	struct frame *frame;

	while ((frame = list_first(&host->reflected, struct frame, link))) {
		list_remove(&frame->link);
		engine_receive(&host->engine, &(struct rx_frame){ frame->bytes, frame->length }, 1);
		free(frame);
		host->fast_rung = true;
	}
}

static bool run_fast_path(struct host *host)
{
	struct engine *engine = &host->engine;
	bool netdev_changed = host_netdev_room(host) != engine->tx.room, worked;

	if (!host->fast_rung && !host->stack.fast_path_needed && !netdev_changed &&
	    host->now < engine_deadline(engine))
		return false;
	host->stack.fast_path_needed = false;
	engine_woke(engine);
	if (netdev_changed)
		host_engine_io.flush(engine);
	worked = engine_serve(engine);
	engine_flush(engine);
	host->fast_rung = worked || !engine_prepare_sleep(engine);
	return true;
}

static uint64_t slow_path_deadline(const struct host *host)
{
	return host->slow_path_held ? NEVER
				    : min_of(host->slow_path_due, timers_next(&host->stack.timers));
}

bool host_run_slow_path(struct host *host)
{
	struct stack *stack = &host->stack;
	uint32_t delay = host->slow_path_delay;
	bool ticking;

	if (host->slow_rung && !host->slow_path_held) {
		host->slow_rung = false;
		host->slow_path_due =
			min_of(host->slow_path_due,
			       host->now + delay / 2 + random_below(&host->seed, delay));
	}
	if (host->now < slow_path_deadline(host))
		return false;
	ticking = delay && bitset_pending(&host->shm->attention);
	host->slow_path_rounds++;
	for (uint32_t index = 0; index < HOST_APPS; index++) {
		struct app *app = host->apps[index];

		if (app && app->rang_slow_path) {
			app->rang_slow_path = false;
			stack_serve_program(stack, &app->program);
		}
	}
	stack_serve(stack);
	host->shm->slow_state = ticking ? SLOW_TICKING : SLOW_ASLEEP;
	host->slow_path_due = ticking ? host->now + SLOW_PATH_TICK : NEVER;
	host->slow_rung = stack_has_work(stack);
	return true;
}

void host_run(struct host *host)
{
	host->engine.now = host->stack.now = host->now;
	for (int rounds = 0;; rounds++) {
		bool fast_ran;

		host_receive_reflected(host);
		fast_ran = run_fast_path(host);
		if (!host_run_slow_path(host) && !fast_ran)
			return;
		require(rounds < MOST_ROUNDS);
	}
}

void host_receive(struct host *host, const struct rx_frame *frames, uint32_t count)
{
	host->engine.now = host->now;
	engine_receive(&host->engine, frames, count);
	host->fast_rung = true;
	host_run(host);
}

uint64_t host_idle_time(const struct host *host)
{
	uint64_t deadline = min_of(engine_deadline(&host->engine), slow_path_deadline(host));

	if (!host->engine.tx.room && host_netdev_room(host))
		return 0;
	return deadline == NEVER ? NEVER : deadline - min_of(deadline, host->now);
}

static uint64_t pass_time(struct host *host, uint64_t limit, bool stop_at_frame)
{
	uint64_t start = host->now;

	host_run(host);
	while (host->now - start < limit && !(stop_at_frame && !list_is_empty(&host->sent))) {
		host->now += min_of(host_idle_time(host), start + limit - host->now);
		host_run(host);
	}
	return host->now - start;
}

void host_advance(struct host *host, uint64_t duration)
{
	pass_time(host, duration, false);
}

uint64_t host_await_frame(struct host *host, uint64_t limit)
{
	return pass_time(host, limit, true);
}

struct frame *host_take_frame(struct host *host)
{
	struct frame *frame = list_first(&host->sent, struct frame, link);

	if (frame) {
		list_remove(&frame->link);
		host->sent_count--;
	}
	return frame;
}

void host_discard_frames(struct host *host)
{
	list_for_each(frame, &host->sent, struct frame, link)
		free(frame);
	list_init(&host->sent);
	host->sent_count = 0;
}

void host_aim_isn(struct host *host, const struct tuple *tuple, uint32_t isn)
{
	const struct route route = { .kind = ROUTE_NETDEV, .mtu = NETDEV_MTU };
	const struct tcp_settings settings = { 0 };
	struct conn *trial = conn_create(&host->stack, tuple, &route, &settings, CONN_SYN_SENT);
	uint32_t distance;

	require(trial);
	distance = isn - (trial->snd_nxt - 1);
	conn_end(&host->stack, trial, 0);
	/* The clock of initial sequence numbers advances by 16 each microsecond. */
	host_advance(host, distance / 16);
}

/*
 * Zeroes the engine. It is page-aligned and mostly untouched, so dropping its pages is far cheaper
 * than writing zeros.
 */
static void clear_engine(struct engine *engine)
{
	size_t rest = sizeof(*engine) % PAGE_BYTES;

	require(!madvise(engine, sizeof(*engine) - rest, MADV_DONTNEED));
	memset((char *)(engine + 1) - rest, 0, rest);
}

void host_restart_fast_path(struct host *host)
{
	stack_fast_path_died(&host->stack);
	clear_engine(&host->engine);
	engine_init(&host->engine, host->shm, &host_engine_io);
	host->engine.now = host->now;
	host_engine_io.catch_up(&host->engine);
	stack_fast_path_started(&host->stack);
	host->slow_rung = true;
	host_run(host);
}
