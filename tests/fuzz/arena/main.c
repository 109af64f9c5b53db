/*
 * Fuzzes the contents of an arena. One program writes anything anywhere in its own, while peers
 * and another program talk to it. That other program must notice nothing but a bad peer.
 */
#include "tests/fuzz/arena/scribbler.h"
#include "tests/fuzz/harness/bystander.h"
#include "tests/fuzz/harness/honest.h"
#include "tests/fuzz/harness/remote.h"

#define OWN_PORT 80
#define NEIGHBOUR_PORT 81
#define REMOTES 3u

static struct app *neighbour;
static struct remote *remotes[REMOTES];
static struct sock *neighbour_listener;
static struct honest *neighbour_ends[2];
static uint16_t next_port;

static void connect_to(struct app *app, uint8_t station, uint16_t port)
{
	const struct address address = station_address(station);

	app_try_connect(app, next_port++, &address, port);
}

static void hand_back(void)
{
	world.during_hand_back = take_one_in(4) ? overwrite : NULL;
	world_hand_back(scribbler, take_endpoint());
	world.during_hand_back = NULL;
}

static void lose_child(uint32_t id)
{
	app_add_holder(&(struct sock){ .app = scribbler, .id = id }, APP_SLOT + 1);
	if (take_one_in(2))
		arena->process_slots += take_error();
	app_lose_process(scribbler, APP_SLOT + take_below(3));
}

static void call(void)
{
	static const uint8_t stations[] = { MIRROR_STATION, FIRST_STATION };
	uint32_t id = take_endpoint(), port = OWN_PORT + take_below(2);
	const struct listen_key key = { address_from_v4(0), htons(OWN_PORT) };
	struct stack *stack = &world.host->stack;
	struct conn_info info;

	switch (take_below(8)) {
	case 0:
		arena->endpoints[id].requests ^= 1u << take_below(REQUEST_BITS);
		ring_as_chosen();
		break;
	case 1:
		arena->accept_queues[1].consumed++;
		break;
	case 2:
		scribbler->settings = arena->endpoints[id].settings;
		connect_to(scribbler, take_from(stations), port);
		break;
	case 3:
		stack_listen_again(stack, &scribbler->program, id, &key, take8(), take8());
		break;
	case 4:
		stack_info(stack, &scribbler->program, id, &info);
		break;
	case 6:
		trim_squeeze(stack, &scribbler->program);
		break;
	case 7:
		stack_review_endpoint(stack, &scribbler->program, id);
		break;
	default:
		lose_child(id);
	}
}

static void peer_acts(void)
{
	static const uint8_t flags[] = { SEG_ACK, SEG_ACK, SEG_ACK,	      SEG_ACK | SEG_ECE,
					 SEG_SYN, SEG_RST, SEG_ACK | SEG_FIN, SEG_ACK | SEG_URG };
	struct remote *remote = remotes[take_below(REMOTES)];
	uint32_t length = take_size(10), count = 1 + take_size(6);
	uint8_t chosen = take_from(flags);

	remote->window = take_one_in(8) ? 0 : 0xffff;
	if (take_one_in(8))
		remote->next = take_one_in(2) ? remote->host_ack : remote->next + length;
	/* Acknowledge only a part of what is in flight. */
	if (take_one_in(4))
		remote->received = remote_heard(remote, take_below(8)).end;
	do
		remote_send(remote, chosen, chosen & SEG_ACK ? length : 0);
	while (chosen == SEG_ACK && length && --count);
}

static void take_end(uint32_t index, struct sock *sock)
{
	struct honest *old = neighbour_ends[index];

	if (!sock)
		return;
	if (old) {
		old->closed = true;
		sock_close(old->sock);
	}
	neighbour_ends[index] = honest_track(sock);
	neighbour_ends[index]->trusts_peer = false;
}

static void neighbour_acts(void)
{
	uint32_t index = take_below(2);
	struct honest *end = neighbour_ends[index];

	switch (take_below(8)) {
	case 0:
	case 1:
		honest_write(end, take_size(18));
		break;
	case 2:
	case 3:
		honest_read(end, STREAM_MAX);
		break;
	case 4:
		end->shut = true;
		sock_request(end->sock, REQUEST_SHUT_WRITE);
		break;
	case 5:
		world_hand_back(neighbour, end->sock->id);
		break;
	case 6:
		take_end(index, sock_accept(neighbour_listener));
		break;
	default:
		connect_to(neighbour, MIRROR_STATION, OWN_PORT);
	}
}

/*
 * Opens the scribbler's sockets. Endpoint 1 listens. 2 and 3 are connected to remote peers, 4 and 5
 * to the neighbouring program, and 6 and 7 to each other.
 */
static void open_sockets(void)
{
	scribbler_begin();
	app_listen(scribbler, OWN_PORT, 8);
	neighbour_listener = app_listen(neighbour, NEIGHBOUR_PORT, 4);
	for (uint16_t i = 0; i < REMOTES; i++)
		remotes[i] = remote_create(FIRST_STATION, i & 1, 1000 + i, OWN_PORT);
	for (uint32_t i = 0; i < 2; i++) {
		remote_send(remotes[i], SEG_SYN, 0);
		remote_send(remotes[i], SEG_ACK, 100);
		neighbour_ends[i] = NULL;
	}
	take_end(0, app_connect_by_mirror(neighbour, next_port++, OWN_PORT));
	app_connect_by_mirror(scribbler, next_port++, NEIGHBOUR_PORT);
	take_end(1, sock_accept(neighbour_listener));
	app_connect_by_mirror(scribbler, next_port++, OWN_PORT);
	require(ids_in_use(&scribbler->program.endpoints) == 7);
	arena->accept_queues[1].consumed = 3;
	for (uint32_t id = 2; id <= 6; id += 2) {
		append(id, 1 + take_size(16));
		ring(id, true, false);
	}
	world_settle();
}

static action_fn *const actions[] = {
	scribble,   scribble,	    scribble,	    scribble,	scribble,      write_some,
	write_some, read_some,	    call,	    hand_back,	peer_acts,     peer_acts,
	call,	    neighbour_acts, bystander_talk, world_wait, world_trouble, neighbour_acts,
};

/* At times the daemons see several writes at once. */
static void after_step(void)
{
	if (!take_one_in(3))
		world_settle();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	input_begin(data, size);
	world_begin();
	next_port = 2000;
	neighbour = bystander_begin();
	open_sockets();

	input_play(actions, ARRAY_SIZE(actions), after_step);

	bystander_finish();
	for (uint32_t i = 0; i < 2; i++)
		honest_read(neighbour_ends[i], STREAM_MAX);
	world_end();
	return 0;
}
