/* Outgoing connections on ports that acceld reserves, and spares. */
#include "tests/unit/rig/scene.h"

#define MOST_PORTS 4

static struct stack_io io;
static uint16_t ports_made;

static int reserve_port(struct stack *stack UNUSED, uint16_t *port)
{
	if (scene.host->reserved_ports == MOST_PORTS)
		return -1;
	scene.host->reserved_ports++;
	*port = htons(CLIENT_PORT + ports_made++);
	return 0;
}

static int in_sharing(void **state)
{
	in_closed(state);
	io = host_stack_io;
	io.reserve_port = reserve_port;
	ports_made = 0;
	scene.host->stack.io = &io;
	scene.host->stack.ports.round = 2;
	scene.peer = peer_make(scene.host, SERVER_PORT, CLIENT_PORT);
	return 0;
}

static struct opening opening_to(uint16_t port)
{
	struct opening opening = { .tuple = { address_from_v4(0), scene.peer.tuple.local, 0,
					      htons(port) } };

	assert_int_equal(stack_plan_connect(&scene.host->stack, &scene.app->program, &opening), 0);
	return opening;
}

static int connect_to(uint16_t port)
{
	struct opening opening = opening_to(port);
	int id = stack_connect_shared(&scene.host->stack, &scene.app->program, &opening);

	host_run(scene.host);
	return id;
}

static struct endpoint *endpoint_at(uint32_t id)
{
	return &scene.app->program.arena->endpoints[id];
}

/* Connects to @port. Returns the local port, counted from the first one that was reserved. */
static int port_towards(uint16_t port)
{
	int id = connect_to(port);

	assert_true(id > 0);
	host_discard_frames(scene.host);
	return ntohs(endpoint_at((uint32_t)id)->tuple.local_port) - CLIENT_PORT;
}

static void post(uint32_t id, uint32_t requests)
{
	endpoint_at(id)->requests |= requests;
	mailbox_post(&scene.app->program.arena->to_slow, id);
	stack_serve_program(&scene.host->stack, &scene.app->program);
	host_run(scene.host);
}

static bool is_held(struct spare spare)
{
	return scene.app->program.arena->holders[APP_SLOT].endpoints[0] & bit_of(spare.endpoint);
}

static struct spare make_spare(void)
{
	struct opening opening = opening_to(SERVER_PORT);
	struct spare spare;

	assert_true(stack_make_spare(&scene.host->stack, &scene.app->program, APP_SLOT, &opening,
				     &spare));
	assert_true(is_held(spare));
	return spare;
}

static bool claim(struct spare spare)
{
	return endpoint_claim(endpoint_at(spare.endpoint), spare.generation);
}

static uint32_t establish(void)
{
	int id = connect_to(SERVER_PORT);

	EXPECT(SYN);
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	return (uint32_t)id;
}

TEST_IN(sharing, a_port_serves_many_peers_and_each_once)
{
	for (uint16_t server = 1; server <= 3; server++) {
		uint32_t used = 0;

		for (int i = 0; i < MOST_PORTS; i++)
			used |= 1u << port_towards(server);
		assert_int_equal(used, (1u << MOST_PORTS) - 1);
		assert_int_equal(connect_to(server), CONTROL_USE_KERNEL);
	}
	assert_stat(kernel_no_ports, 3);
	assert_stat(ports_shared, MOST_PORTS);
	assert_stat(connections, 3 * MOST_PORTS);
}

TEST_IN(sharing, a_port_stays_through_time_wait_and_a_second_more)
{
	post(establish(), REQUEST_CLOSE);
	EXPECT(FIN_ACK, 1, 1);
	SEND(FIN_ACK, 1, 2);
	EXPECT(ACK, 2, 2);
	SILENCE(HOST_TIME_WAIT + SECOND - 1);
	assert_int_equal(scene.host->reserved_ports, 1);
	SILENCE(1);
	host_assert_empty(scene.host);
}

TEST_IN(sharing, a_tuple_in_time_wait_is_used_again_after_a_round)
{
	post(establish(), REQUEST_CLOSE);
	SEND(FIN_ACK, 1, 2);
	assert_int_equal(port_towards(SERVER_PORT), 1);
	assert_stat(connections_time_wait, 1);
	assert_int_equal(port_towards(SERVER_PORT), 0);
	assert_stat(connections_time_wait, 0);
	assert_stat(ports_shared, 2);
}

TEST_IN(sharing, a_port_that_the_kernel_has_a_connection_on_gets_no_more)
{
	uint32_t id = establish();

	scene.host->stack.ports.round = 1;
	scene.host->kernel_rebuilds = true;
	assert_int_equal(port_towards(1), 0);
	assert_int_equal(stack_hand_back(&scene.host->stack, &scene.app->program, id, REASON_exec),
			 0);
	assert_int_equal(port_towards(SERVER_PORT), 1);
	assert_stat(ports_shared, 2);
}

/* Nothing reserves the port of an accepted connection once its listener has gone. */
TEST_IN(sharing, a_new_port_is_passed_over_if_a_connection_has_its_tuple)
{
	struct sock *listener = app_listen(scene.app, CLIENT_PORT, BACKLOG), *accepted;

	scene_handshake(&scene.peer);
	accepted = sock_accept(listener);
	sock_close(listener);
	host_run(scene.host);
	assert_int_equal(port_towards(SERVER_PORT), 1);
	assert_false(sock_has(accepted, STATUS_ENDED));
	assert_int_equal(port_towards(1), 0);
}

TEST_IN(sharing, a_spare_is_silent_until_it_is_claimed)
{
	struct spare spare = make_spare();

	post(spare.endpoint, 0);
	SEND(SYN, 0, 0);
	SILENCE(SPARE_LIFE - 1);
	assert_true(claim(spare));
	assert_false(claim(spare));
	post(spare.endpoint, 0);
	EXPECT(SYN);
	EXPECT_AFTER(INITIAL_RTO, SYN);
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	assert_int_equal(endpoint_at(spare.endpoint)->status, STATUS_CONNECTED);
	assert_stat(spares_used, 1);
}

TEST_IN(sharing, a_spare_that_was_taken_back_cannot_be_claimed)
{
	struct spare spare = make_spare();

	SILENCE(SPARE_LIFE);
	assert_stat(connections, 0);
	assert_false(is_held(spare));
	assert_false(claim(spare));
	assert_int_equal(make_spare().endpoint, spare.endpoint);
	assert_false(claim(spare));
}

TEST_IN(sharing, a_claim_at_the_last_moment_stands)
{
	assert_true(claim(make_spare()));
	EXPECT_AFTER(SPARE_LIFE, SYN);
}

TEST_IN(sharing, a_change_of_routes_takes_spares_back)
{
	struct spare spare = make_spare();

	stack_routes_changed(&scene.host->stack);
	assert_false(claim(spare));
	assert_stat(connections, 0);
}

static enum reason refuse_all(struct stack *stack UNUSED, struct program *program UNUSED,
			      const struct tuple *tuple UNUSED, enum approach approach UNUSED)
{
	return REASON_firewall;
}

TEST_IN(sharing, a_spare_meets_the_gate_when_it_is_claimed)
{
	struct spare spare = make_spare();

	scene.host->stack.admission = refuse_all;
	assert_true(claim(spare));
	post(spare.endpoint, 0);
	SILENCE(AGES);
	assert_true(endpoint_at(spare.endpoint)->status & STATUS_KERNEL);
	assert_stat(handed_back_firewall, 1);
}

TEST_IN(sharing, spares_go_with_their_process)
{
	make_spare();
	app_lose_process(scene.app, APP_SLOT);
	assert_stat(connections, 0);
}
