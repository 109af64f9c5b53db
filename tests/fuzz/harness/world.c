#include "tests/fuzz/harness/world.h"

#include <stdlib.h>

#include "tests/fuzz/harness/honest.h"
#include "tests/fuzz/harness/remote.h"

#define MOST_EXCHANGES 10000

/* An orphan's tries to send, its wait for a FIN, and TIME_WAIT fit in this with room to spare. */
#define LONGEST_CLEANUP (600 * SECOND)

struct world world;

static struct stack_io io;
static struct rx_frame burst[BURST];
static uint32_t burst_count;

struct address world_address(uint8_t station, bool v6)
{
	return v6 ? (struct address){ { htonl(0x20010db8), 0, 0, htonl(station) } }
		  : station_address(station);
}

/* As the kernel does, it finds no route from an address that is not the host's. */
static void find_route(struct stack *stack UNUSED, const struct route_query *query,
		       struct route *route)
{
	const struct address *source = &query->tuple.local, *destination = &query->tuple.remote;
	bool v6 = !address_is_v4(destination);
	uint8_t number = (uint8_t)ntohl(destination->words[3]);
	struct address own = world_address(HOST_STATION, v6);
	struct address station = world_address(number, v6);

	*route = (struct route){ ROUTE_NONE, own, *destination, world.mtu };
	/*
	 * A route with an MTU below the floor is the kernel's. Only FIRST_STATION may get such a
	 * route.
	 */
	if (number != FIRST_STATION)
		route->mtu = max_of(route->mtu, v6 ? 1280u : 552u);
	if (!address_is_any(source) && !address_equal(source, &own))
		return;
	if (address_equal(destination, &own))
		route->kind = ROUTE_LOCAL;
	else if (address_equal(destination, &station))
		route->kind = number == FIRST_STATION ? world.way : ROUTE_NETDEV;
	if (number == FIRST_STATION && world.by_gateway)
		route->next_hop = world_address(FIRST_STATION + 1, v6);
}

static bool steer_flow(struct stack *stack, const struct tuple *tuple, uint32_t interface, bool on)
{
	return !(on && world.steering_fails) &&
	       host_stack_io.steer_flow(stack, tuple, interface, on);
}

static bool read_span(const struct snapshot *end, struct span span)
{
	static uint8_t bytes[STREAM_MAX];

	require(span.end - span.start <= STREAM_MAX);
	return stream_read(end->store, &span.cursor, span.start, bytes, span.end - span.start);
}

/* Reads the queues, as the rebuilding of a kernel socket does. */
static bool rebuild(struct stack *stack, struct snapshot *end)
{
	if (world.during_hand_back)
		world.during_hand_back();
	honest_check_snapshot(end);
	if (!read_span(end, end->unread) || !read_span(end, end->unacknowledged) ||
	    !read_span(end, end->unsent)) {
		require(world.has_scribbler);
		return false;
	}
	return host_stack_io.rebuild(stack, end);
}

void world_begin(void)
{
	world = (struct world){ host_create(HOST_STATION, take8()), .mtu = NETDEV_MTU,
				.way = ROUTE_NETDEV };
	/*
	 * Peers start half the sequence space from here, so often just before their numbers wrap.
	 */
	world.origin = (1u << 31) - take_size(22);
	io = host_stack_io;
	io.route = find_route;
	io.steer_flow = steer_flow;
	io.rebuild = rebuild;
	world.host->stack.io = &io;
	world.host->stack.cc = cc_with_id(take_below(CONGESTION_END)) ?: &cc_cubic;
	world.host->kernel_rebuilds = true;
	/* Every tuple then falls into one bucket. */
	if (take_one_in(4))
		memset(world.host->shm->hash_keys, 0, sizeof(world.host->shm->hash_keys));
	honest_forget_all();
	remotes_forget_all();
	world_settle();
}

/* host_destroy() would search the empty tables, which takes longer than most inputs. */
static void free_empty_host(struct host *host)
{
	host_assert_empty(host);
	require(!host_stat(host, listeners));
	for (uint32_t index = 0; index < HOST_APPS; index++) {
		if (host->apps[index])
			app_free(host->apps[index]);
	}
	stack_free(&host->stack);
	sparse_free(host->shm, sizeof(*host->shm));
	sparse_free(host, sizeof(*host));
}

void world_end(void)
{
	struct host *host = world.host;

	world_calm();
	remotes_forget_all();
	for (uint32_t index = 0; index < HOST_APPS; index++) {
		if (host->apps[index])
			app_die(host->apps[index]);
	}
	world_pass(LONGEST_CLEANUP);
	require(world.has_scribbler || !host_stat(host, connections_faulted));
	free_empty_host(host);
}

void world_queue(struct packet *packet, bool seal, enum checksum_state checksum)
{
	uint8_t *copy = malloc(max_of(packet->length, 1u));
	struct segment segment;

	if (seal)
		packet_seal(packet);
	if (wire_parse(packet->bytes, packet->length, &world.host->shm->interfaces[0].mac,
		       CHECKSUM_VERIFIED, &segment) == WIRE_TCP) {
		/* A SYN takes the first number. */
		remote_fill(packet->bytes + (segment.payload - packet->bytes),
			    segment.tuple.remote_port, segment.seq + !!(segment.flags & SEG_SYN),
			    segment.length);
		if (seal)
			packet_seal(packet);
	}
	if (burst_count == BURST)
		world_deliver();
	/* Of the exact size, so that ASan sees a read beyond the end. */
	require(copy);
	memcpy(copy, packet->bytes, packet->length);
	burst[burst_count++] = (struct rx_frame){ copy, packet->length, checksum };
}

void world_deliver(void)
{
	if (burst_count)
		host_receive(world.host, burst, burst_count);
	while (burst_count)
		free((void *)burst[--burst_count].bytes);
}

void world_settle(void)
{
	struct host *host = world.host;
	int exchanges = 0;

	do {
		struct frame *frame;

		require(exchanges++ < MOST_EXCHANGES);
		world_deliver();
		host_run(host);
		check_flows(host);
		while ((frame = host_take_frame(host))) {
			struct segment sent = check_sent_frame(frame->bytes, frame->length,
							       &host->shm->interfaces[0].mac);

			honest_check_sent(&sent);
			remotes_hear(&sent);
			free(frame);
		}
	} while (remotes_answer());
}

void world_pass(uint64_t duration)
{
	world_settle();
	while (duration) {
		duration -= host_await_frame(world.host, duration);
		world_settle();
	}
}

struct app *world_create_app(void)
{
	struct app *app = app_create(world.host);

	if (take_one_in(4)) {
		uint32_t small = take_below(4);

		app_leave_chunks(app, small, take_below(4));
	}
	return app;
}

void world_hand_back(struct app *app, uint32_t endpoint)
{
	stack_hand_back(&world.host->stack, &app->program, endpoint, REASON_stdio);
	if (take_one_in(2))
		stack_collect(&app->program, endpoint);
}
