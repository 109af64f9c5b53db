/* Mocks of what surrounds a host's daemons: a network device, a kernel and doorbells. */
#include <stdlib.h>

#include "common/wire/headers.h"
#include "tests/unit/rig/app.h"

#define STATION_NETWORK 0xc6120000u

struct address station_address(uint8_t number)
{
	return address_from_v4(htonl(STATION_NETWORK | number));
}

struct mac station_mac(uint8_t number)
{
	return (struct mac){ { 2, 0, 0, 0, 0, number } };
}

void frame_build(struct frame *frame, const struct mac *mac, const struct segment *segment)
{
	uint32_t headers = wire_write_headers(frame->bytes, mac, segment);

	if (segment->length)
		memcpy(frame->bytes + headers, segment->payload, segment->length);
	frame->length = headers + segment->length;
	wire_finish_checksum(frame->bytes);
}

static struct frame *new_sent_frame(struct host *host)
{
	struct frame *frame = malloc(sizeof(*frame));

	require(frame);
	frame->at = host->now;
	list_append(&host->sent, &frame->link);
	host->sent_count++;
	return frame;
}

uint32_t host_netdev_room(const struct host *host)
{
	if (host->netdev_stalled)
		return 0;
	/* Like a driver, the mock frees transmit slots a burst at a time. */
	return host->netdev_slots && host->sent_count + BURST > host->netdev_slots ? 0 : BURST;
}

/*
 * Takes the IPv4 @frame off the list of those sent, and turns it round. The checksums still hold.
 */
static void reflect(struct host *host, struct frame *frame)
{
	struct ethernet_header *ethernet = (struct ethernet_header *)frame->bytes;
	struct ipv4_header *ip = (struct ipv4_header *)(ethernet + 1);
	const struct ipv4_header sent = *ip;

	ethernet->source = ethernet->destination;
	ethernet->destination = host->shm->interfaces[0].mac;
	ip->source = sent.destination;
	ip->destination = sent.source;
	list_remove(&frame->link);
	host->sent_count--;
	list_append(&host->reflected, &frame->link);
}

static void flush(struct engine *engine)
{
	struct host *host = container_of(engine, struct host, engine);
	const struct mac mirror = station_mac(MIRROR_STATION);

	for (uint32_t i = 0; i < engine->tx.count; i++) {
		const struct tx_frame *from = &engine->tx.frames[i];
		struct frame *frame = new_sent_frame(host);

		assert_in_range(from->length, ETHERNET_BYTES, ETHERNET_BYTES + MTU_MAX);
		frame->length = from->length;
		frame->interface = from->interface;
		memcpy(frame->bytes, from->bytes, from->length);
		if (from->partial_checksum)
			wire_finish_checksum(frame->bytes);
		if (!memcmp(frame->bytes, &mirror, sizeof(mirror)))
			reflect(host, frame);
	}
	engine->tx.count = 0;
	engine->tx.room = host_netdev_room(host);
	for (uint32_t i = 0; i < BURST; i++)
		engine->tx.frames[i].bytes = host->tx_buffers[i];
}

/* The fast path learns of an arena as late as it can. */
static void catch_up(struct engine *engine)
{
	struct host *host = container_of(engine, struct host, engine);

	for (uint32_t index = 0; index < HOST_APPS; index++) {
		if (host->apps[index] && !engine->programs[index].arena) {
			engine->programs[index].arena = host->apps[index]->program.arena;
			engine_poll_program(engine, index);
		}
	}
}

static void wake_from_slow_path(struct program *program, uint32_t ready_set UNUSED,
				enum ready_set_sleep how UNUSED)
{
	container_of(program, struct app, program)->wakes++;
}

static void wake_from_fast_path(struct engine *engine, uint32_t program, uint32_t ready_set UNUSED,
				enum ready_set_sleep how UNUSED)
{
	container_of(engine, struct host, engine)->apps[program]->wakes++;
}

static void wake_slow_path(struct engine *engine)
{
	container_of(engine, struct host, engine)->slow_rung = true;
}

const struct engine_io host_engine_io = { flush, catch_up, wake_from_fast_path, wake_slow_path };

static struct host *host_of(struct stack *stack)
{
	return container_of(stack, struct host, stack);
}

static void find_route(struct stack *stack, const struct route_query *query, struct route *route)
{
	const struct address *destination = &query->tuple.remote;

	host_of(stack)->route_query = *query;
	*route = (struct route){ ROUTE_ELSEWHERE, host_of(stack)->address, *destination,
				 host_of(stack)->mtu };
	if (host_of(stack)->detour.kind)
		*route = host_of(stack)->detour;
	else if (address_equal(destination, &route->source))
		route->kind = ROUTE_LOCAL;
	else if ((ntohl(destination->words[3]) & ~0xffu) == STATION_NETWORK)
		route->kind = ROUTE_NETDEV;
}

static bool find_neighbour(struct stack *stack, uint32_t interface UNUSED,
			   const struct address *address, struct mac *mac)
{
	if (host_of(stack)->neighbours_unknown)
		return false;
	*mac = station_mac((uint8_t)ntohl(address->words[3]));
	return true;
}

static bool steer_flow(struct stack *stack, const struct tuple *tuple UNUSED,
		       uint32_t interface UNUSED, bool on)
{
	host_of(stack)->steered_flows += on ? 1 : -1;
	return true;
}

/* The mock kernel records a segment, and resets it as a closed port would (RFC 9293, 3.10.7.1). */
static void to_kernel(struct stack *stack, uint32_t interface UNUSED, uint8_t *bytes,
		      uint32_t length)
{
	struct host *host = host_of(stack);
	struct segment stray, reset;

	if (wire_parse(bytes, length, &host->shm->interfaces[0].mac, CHECKSUM_UNCHECKED, &stray) !=
	    WIRE_TCP)
		return;
	host->given[host->given_count++ % ARRAY_SIZE(host->given)] = stray;
	if (!host->kernel_resets || stray.flags & SEG_RST)
		return;
	reset = (struct segment){
		.tuple = stray.tuple, .flags = SEG_RST, .ttl = 64, .peer_mac = stray.peer_mac
	};
	if (stray.flags & SEG_ACK) {
		reset.seq = stray.ack;
	} else {
		reset.flags |= SEG_ACK;
		reset.ack = stray.seq + stray.length + !!(stray.flags & SEG_SYN);
	}
	frame_build(new_sent_frame(host), &host->shm->interfaces[0].mac, &reset);
}

static void program_idle(struct program *program)
{
	container_of(program, struct app, program)->times_idle++;
}

static void release_port(struct stack *stack, int reservation UNUSED)
{
	host_of(stack)->reserved_ports--;
}

static bool rebuild(struct stack *stack, struct snapshot *end)
{
	struct host *host = host_of(stack);

	host->given_count = 0;
	if (host->kernel_rebuilds) {
		host->rebuilt = *end;
		host->reserved_ports += end->socket < 0;
		end->socket = max_of(end->socket, 0);
	}
	end->lacked_memory = host->kernel_lacks_memory;
	return host->kernel_rebuilds;
}

static void release_muted(struct stack *stack, struct conn *conn UNUSED, bool lives_on)
{
	host_of(stack)->muted_sockets--;
	host_of(stack)->muted_lived_on = lives_on;
}

static void touch_socket(int socket)
{
	assert_true(socket >= 0);
}

/* Reports no memory use, so only the number of connections decides the size of their buffers. */
static uint64_t memory_of(struct program *program UNUSED)
{
	return 0;
}

const struct stack_io host_stack_io = {
	.route = find_route,
	.neighbour = find_neighbour,
	.steer_flow = steer_flow,
	.to_kernel = to_kernel,
	.wake_program = wake_from_slow_path,
	.program_idle = program_idle,
	.memory_of = memory_of,
	.release_port = release_port,
	.rebuild = rebuild,
	.release_muted = release_muted,
	.clear_error = touch_socket,
	.reset_on_close = touch_socket,
};
