/* The program that the peers talk to. It keeps the rules, and makes its calls in any order. */
#include "slowpath/tcp/conn.h"
#include "tests/fuzz/packets/packets.h"

/*
 * The longest that a connection may wait for a silent peer. Unanswered zero-window probes take
 * longest.
 */
#define LONGEST_SILENCE (3600 * SECOND)

static struct app *app;
static struct sock *listeners[SERVERS];

static struct tcp_settings take_settings(void)
{
	struct tcp_settings settings = { 0 };
	uint32_t chosen = take_one_in(2) ? take8() : 0;

	if (chosen & 1)
		settings.receive_buffer = take_size(20);
	if (chosen & 2)
		settings.max_segment = take_size(11);
	if (chosen & 4) {
		settings.keepalive = true;
		settings.keep_idle_s = take8();
		settings.keep_interval_s = take8();
		settings.keep_count = take_below(10);
	}
	if (chosen & 8)
		settings.user_timeout_ms = take_size(19);
	if (chosen & 16)
		settings.syn_retries = take_below(8);
	if (chosen & 32)
		settings.defer_accept_s = take_below(16);
	if (chosen & 64)
		settings.ttl = settings.tos = settings.traffic_class = take8();
	settings.congestion = chosen ? take_below(CONGESTION_END) : 0;
	settings.reset_on_close = chosen >> 7;
	return settings;
}

static void listen_on(uint32_t server)
{
	/* The IPv6 wildcard takes both families. */
	struct listen_key key = { .port = htons(SERVER_PORT + server) };

	if (take_one_in(4))
		key.address = world_address(HOST_STATION, take_one_in(2));
	app->settings = take_settings();
	listeners[server] = app_listen_on(app, &key, 8 - take_below(9));
}

void program_begin(void)
{
	app = world_create_app();
	for (uint32_t server = 0; server < SERVERS; server++)
		listen_on(server);
}

static bool is_open(const struct party *party)
{
	return party->honest && !party->honest->closed;
}

void program_close(struct party *party)
{
	if (!is_open(party))
		return;
	party->honest->closed = true;
	sock_close(party->honest->sock);
}

void program_connect(struct party *party)
{
	struct stack *stack = &world.host->stack;
	const struct conn *old;
	struct tuple tuple;

	if (!party->remote)
		return;
	tuple = party->remote->tuple;
	program_close(party);
	old = conn_find(stack, &tuple);
	if (world.at_limit || (old && old->state != CONN_TIME_WAIT) ||
	    stack_plan_connect(stack, &app->program, &(struct opening){ tuple }))
		return;
	app->settings = take_settings();
	party->honest = honest_track(
		app_connect(app, ntohs(tuple.local_port), &tuple.remote, ntohs(tuple.remote_port)));
}

static struct party *party_of(const struct tuple *tuple)
{
	for (struct party *party = parties; party < parties + REMOTES; party++) {
		if (!memcmp(&party->remote->tuple, tuple, sizeof(*tuple)))
			return party;
	}
	return &parties[REMOTES];
}

void program_accept_all(void)
{
	for (uint32_t server = 0; server < SERVERS; server++) {
		struct honest *honest;

		while (listeners[server] &&
		       (honest = honest_track(sock_accept(listeners[server])))) {
			struct party *party = party_of(&honest->tuple);

			program_close(party);
			party->honest = honest;
		}
	}
}

void program_shut_down(struct party *party)
{
	if (!is_open(party))
		return;
	party->honest->shut = true;
	sock_request(party->honest->sock, REQUEST_SHUT_WRITE);
}

void program_write(void)
{
	struct honest *honest = take_party(false)->honest;

	honest_write(honest, take_size(18));
}

void program_read(void)
{
	struct honest *honest = take_party(false)->honest;

	honest_read(honest, take_one_in(2) ? take_size(17) : STREAM_MAX);
}

static void change_listener(void)
{
	uint32_t server = take_below(SERVERS);

	if (!listeners[server]) {
		if (!world.at_limit)
			listen_on(server);
	} else if (take_one_in(2)) {
		sock_request(listeners[server],
			     take_one_in(2) ? REQUEST_SHUT_READ : REQUEST_RETIRE);
	} else {
		sock_close(listeners[server]);
		listeners[server] = NULL;
	}
}

static void call_on(struct sock *sock)
{
	switch (take_below(6)) {
	case 0:
		sock->endpoint->settings = take_settings();
		sock_post(sock);
		break;
	case 1:
		sock->endpoint->requests ^= REQUEST_CORK;
		sock_kick(sock);
		break;
	case 2:
		sock->endpoint->space_at = sock->endpoint->tx_consumed + take_size(16);
		sock_request(sock, REQUEST_SPACE);
		break;
	case 3:
		sock_request(sock, REQUEST_SHUT_READ);
		break;
	case 4:
		sock_info(sock);
		break;
	default:
		world_hand_back(app, sock->id);
	}
}

void program_call(void)
{
	struct party *party = take_party(false);

	switch (take_below(10)) {
	case 0:
		program_accept_all();
		break;
	case 1:
	case 5:
		program_connect(party);
		break;
	case 2:
		program_shut_down(party);
		break;
	case 3:
		program_close(party);
		break;
	case 4:
		change_listener();
		break;
	default:
		if (is_open(party))
			call_on(party->honest->sock);
	}
}

static bool waits_for_peer(struct honest *honest)
{
	return honest_is_usable(honest) && !sock_has(honest->sock, STATUS_ENDED) &&
	       sock_unacked(honest->sock);
}

void program_check_recovery(struct party *party)
{
	struct remote *remote = party->remote;
	const struct flow *flow;
	struct sock *sock;

	world_settle();
	if (!waits_for_peer(party->honest))
		return;
	sock = party->honest->sock;
	/* The peer continues from the sequence numbers that the host has accepted. */
	flow = conn_of_endpoint(&app->program, sock->id)->flow;
	remote->next =
		seq_after(flow->snd_wl1, flow_wire_ack(flow)) ? flow->snd_wl1 : flow_wire_ack(flow);
	remote->received = remote->acked = flow->snd_una;
	remote->offers &= ~OFFER_TIMESTAMP;
	remote->stamps = false;
	remote->window = 0xffff;
	remote->auto_ack = true;
	remote_send(remote, SEG_ACK, 0);
	for (int round = 0; round < 2 && waits_for_peer(party->honest); round++) {
		uint32_t before = sock_unacked(sock);

		world_pass(MAX_RTO + SECOND);
		require(!waits_for_peer(party->honest) || sock_unacked(sock) < before);
	}
	remote->auto_ack = false;
}

void program_check_timeouts(void)
{
	uint64_t limit = world.host->now + LONGEST_SILENCE;

	program_accept_all();
	for (struct party *party = parties; party < parties + ARRAY_SIZE(parties); party++) {
		honest_read(party->honest, STREAM_MAX);
		while (waits_for_peer(party->honest)) {
			require(world.host->now < limit);
			world_pass(100 * SECOND);
		}
	}
}
