#include "tests/unit/sim/traffic.h"

#include <stdlib.h>

#define PORT 5001
#define MESSAGE_BYTES (16 * KIB)
#define START_SPREAD 100
#define QUEUE_SAMPLES 2000

#define NETDEV_SLOTS 1024
#define SLOW_PATH_DELAY 50

/* As in shim/socket/sendq.c, but many flows share 32 MiB, to keep the test's memory small. */
#define DEFAULT_SEND_BUFFER MIB
#define ALL_SEND_BUFFERS (32 * MIB)

struct traffic *traffic_create(const struct network *network, enum congestion congestion,
			       uint64_t seed)
{
	struct traffic *traffic = calloc(1, sizeof(*traffic));
	struct link *link;

	require(traffic);
	link = &traffic->link;
	link_init(link, host_create(1, seed), host_create(2, ~seed), seed);
	while (link->count <= network->senders)
		link_add(link, host_create(link->count + 1, random_next(&seed)));
	for (uint32_t i = 0; i < link->count; i++) {
		link->stations[i].up.megabits = network->sender_megabits;
		link->stations[i].down.megabits = network->sender_megabits;
		link->hosts[i]->stack.sysctls.tcp_rmem[BUFFER_MAX] = STREAM_MAX;
		link->hosts[i]->netdev_slots = NETDEV_SLOTS;
		link->hosts[i]->slow_path_delay = SLOW_PATH_DELAY;
		traffic->apps[i] = app_create(link->hosts[i]);
		traffic->apps[i]->settings.congestion = congestion;
	}
	link->stations[0].down = network->bottleneck;
	link->faults.delay = network->round_trip / 2;
	traffic->listener = app_listen(traffic->apps[0], PORT, TRAFFIC_FLOWS);
	traffic->seed = random_next(&seed);
	return traffic;
}

void traffic_destroy(struct traffic *traffic)
{
	for (uint32_t i = 0; i < traffic->link.count; i++)
		host_destroy(traffic->link.hosts[i]);
	link_free(&traffic->link);
	free(traffic);
}

void traffic_add_flows(struct traffic *traffic, uint32_t count)
{
	require(traffic->count + count <= TRAFFIC_FLOWS);
	while (count--)
		traffic->transfers[traffic->count++].starts_at =
			traffic->link.now + random_below(&traffic->seed, START_SPREAD);
	traffic->next_chore = traffic->link.now;
}

void traffic_throttle(struct traffic *traffic, uint32_t flow, uint64_t interval)
{
	traffic->transfers[flow].message_interval = interval;
	traffic->transfers[flow].next_message_at = interval == NEVER ? NEVER : traffic->link.now;
	traffic->next_chore = traffic->link.now;
}

static void do_chores(struct traffic *traffic)
{
	const struct link *link = &traffic->link;

	traffic->next_chore = NEVER;
	for (uint32_t i = 0; i < traffic->count; i++) {
		struct transfer *transfer = &traffic->transfers[i];

		if (!transfer->sender && link->now >= transfer->starts_at)
			transfer->sender = app_connect(traffic->apps[1 + i % (link->count - 1)],
						       i + 1, &link->hosts[0]->address, PORT);
		if (!transfer->sender) {
			traffic->next_chore = min_of(traffic->next_chore, transfer->starts_at);
		} else if (transfer->message_interval) {
			if (link->now >= transfer->next_message_at) {
				sock_write(transfer->sender, MESSAGE_BYTES);
				transfer->next_message_at += transfer->message_interval;
			}
			traffic->next_chore =
				min_of(traffic->next_chore, transfer->next_message_at);
		}
	}
}

/* Fills the send buffer, and asks to be told when a third of it is free, as the shim does. */
static void write_all_that_fits(const struct traffic *traffic, struct sock *sock)
{
	struct endpoint *endpoint = sock->endpoint;
	uint32_t least = min_of(DEFAULT_SEND_BUFFER, ALL_SEND_BUFFERS / traffic->count);
	const struct flow *flow;
	uint32_t limit;

	if (!sock_has(sock, STATUS_CONNECTED) || endpoint->requests & REQUEST_SPACE)
		return;
	/* Two windows keep the path full, and a larger buffer would only slow the simulation. */
	flow = &sock->app->host->shm->flows[sock->app->program.rx_allocator->flow_of[sock->id]];
	limit = clamp(2 * min_of(flow->cwnd, flow->snd_wnd), least, STREAM_MAX);
	sock_write(sock, limit - min_of(limit, sock_unacked(sock)));
	endpoint->space_at = endpoint->tx.written - limit / 3 * 2;
	endpoint->requests |= REQUEST_SPACE;
}

static void on_event(struct traffic *traffic, const struct endpoint *endpoint, bool receiving)
{
	uint16_t port = receiving ? endpoint->tuple.remote_port : endpoint->tuple.local_port;
	struct transfer *transfer = &traffic->transfers[ntohs(port) - 1];

	assert_int_equal(endpoint->error, 0);
	if (receiving)
		sock_read(transfer->receiver, UINT32_MAX);
	else if (!transfer->message_interval)
		write_all_that_fits(traffic, transfer->sender);
}

static void run_programs(struct traffic *traffic)
{
	struct sock *sock;

	if (traffic->link.now >= traffic->next_chore)
		do_chores(traffic);
	while ((sock = sock_accept(traffic->listener))) {
		traffic->transfers[ntohs(sock->endpoint->tuple.remote_port) - 1].receiver = sock;
		on_event(traffic, sock->endpoint, true);
	}
	for (uint32_t i = 0; i < traffic->link.count; i++) {
		struct arena *arena = traffic->apps[i]->program.arena;
		struct bitset *changed = &arena->ready_sets[APP_READY_SET].changed;
		struct bitset_scan scan = { 0 };
		uint32_t id;

		if (!bitset_pending(changed))
			continue;
		while (bitset_next(changed, &scan, &id)) {
			if (i || id != traffic->listener->id)
				on_event(traffic, &arena->endpoints[id], !i);
		}
	}
}

static struct figures count_events(const struct traffic *traffic)
{
	struct figures totals = { .drops = traffic->link.overflowed };

	for (uint32_t i = 1; i < traffic->link.count; i++) {
		const struct host *host = traffic->link.hosts[i];

		totals.timeouts += host_stat(host, retransmit_timeouts);
		totals.reports += host_stat(host, congestion_reports);
		totals.slow_path_rounds += host->slow_path_rounds;
	}
	return totals;
}

static void count_bytes(struct traffic *traffic, uint64_t duration, struct figures *figures)
{
	double all = 0, sum = 0, squares = 0, flows = 0, bytes = 0;

	for (uint32_t i = 0; i < traffic->count; i++) {
		struct transfer *transfer = &traffic->transfers[i];
		uint64_t read = transfer->receiver ? transfer->receiver->bytes_read : 0;

		bytes = (double)(read - transfer->counted);
		transfer->counted = read;
		all += bytes;
		if (!transfer->message_interval) {
			sum += bytes;
			squares += bytes * bytes;
			flows++;
		}
	}
	figures->goodput = 8 * all / (double)duration / traffic->link.stations[0].down.megabits;
	figures->fairness = sum ? sum * sum / (flows * squares) : 0;
	figures->newest = sum ? bytes * flows / sum : 0;
}

static int by_size(const void *a, const void *b)
{
	return (*(const uint32_t *)a > *(const uint32_t *)b) -
	       (*(const uint32_t *)a < *(const uint32_t *)b);
}

struct figures traffic_run(struct traffic *traffic, uint64_t duration)
{
	struct figures before = count_events(traffic), figures;
	struct link *link = &traffic->link;
	uint64_t start = link->now;
	uint32_t queues[QUEUE_SAMPLES];

	for (uint32_t i = 0; i < QUEUE_SAMPLES; i++) {
		uint64_t until = start + duration * (i + 1) / QUEUE_SAMPLES;

		while (link->now < until) {
			run_programs(traffic);
			link_step(link, min_of(until, traffic->next_chore) - link->now);
		}
		queues[i] = line_backlog(&link->stations[0].down, link->now);
	}
	figures = count_events(traffic);
	figures.drops -= before.drops;
	figures.timeouts -= before.timeouts;
	figures.reports -= before.reports;
	figures.slow_path_rounds -= before.slow_path_rounds;
	count_bytes(traffic, duration, &figures);
	qsort(queues, QUEUE_SAMPLES, sizeof(queues[0]), by_size);
	figures.median_queue = queues[QUEUE_SAMPLES / 2];
	figures.p99_queue = queues[QUEUE_SAMPLES * 99 / 100];
	return figures;
}
