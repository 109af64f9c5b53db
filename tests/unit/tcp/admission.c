/* What becomes of a connection in each state when the admission check refuses it. */
#include "tests/unit/rig/scene.h"

#define MOVED (STATUS_MOVING | STATUS_KERNEL)
#define CROWD 150

static enum approach refused;
static uint16_t spared_port;

static enum reason judge(struct stack *stack UNUSED, struct program *program UNUSED,
			 const struct tuple *tuple, enum approach approach)
{
	return approach == refused && ntohs(tuple->remote_port) != spared_port ? REASON_firewall
									       : NO_OBJECTION;
}

static void refuse(enum approach approach)
{
	refused = approach;
	spared_port = 0;
	scene.host->stack.admission = judge;
	scene.host->kernel_rebuilds = true;
}

static void review(void)
{
	stack_begin_review(&scene.host->stack);
	while (stack_review(&scene.host->stack))
		;
}

TEST_IN(listen, a_syn_goes_to_the_kernel_unanswered)
{
	refuse(APPROACH_IN);
	SEND(SYN);
	SILENCE(AGES);
	assert_int_equal(scene.host->given[0].flags, SYN);
	assert_stat(kernel_firewall, 1);
	assert_stat(connections, 0);
}

TEST_IN(time_wait, a_syn_that_ends_time_wait_goes_to_the_kernel)
{
	refuse(APPROACH_IN);
	SEND(SYN, 1000);
	assert_int_equal(scene.host->given[0].flags, SYN);
	assert_stat(kernel_firewall, 1);
}

TEST_IN(syn_received, a_handshake_is_finished_for_the_kernel_and_its_bytes_are_not_taken)
{
	const struct snapshot *end = &scene.host->rebuilt;

	refuse(APPROACH_IN);
	review();
	SEND(ACK, 1, 1, 100);
	assert_true(sock_has(sock_accept(scene.listener), MOVED));
	assert_int_equal(end->unread.start, end->unread.end);
	assert_stat(rx_bytes, 0);
	assert_stat(handed_back_firewall, 1);
}

TEST_IN(listen, an_earlier_cookie_opens_nothing)
{
	for (uint16_t port = 1; !host_stat(scene.host, syn_cookies_sent); port++) {
		scene.peer = peer_make(scene.host, port, SERVER_PORT);
		SEND(SYN);
		EXPECT(SYN_ACK, 0, 1);
	}
	refuse(APPROACH_IN);
	SEND(ACK, 1, 1);
	assert_int_equal(scene.host->given[0].flags, ACK);
	assert_stat(kernel_firewall, 1);
	assert_null(sock_accept(scene.listener));

	scene.host->stack.admission = NULL;
	SEND(ACK, 1, 1);
	assert_stat(syn_cookies_accepted, 1);
}

TEST_IN(established, an_open_connection_is_judged_by_how_it_was_opened)
{
	refuse(APPROACH_OUT);
	review();
	assert_stat(connections_handed_back, 0);
	refuse(APPROACH_IN);
	review();
	assert_true(sock_has(scene.sock, MOVED));
	assert_false(scene.host->rebuilt.origin.outgoing);
	assert_stat(handed_back_firewall, 1);
}

TEST_IN(syn_sent, an_outgoing_connection_is_judged_as_outgoing)
{
	SEND(SYN_ACK, 0, 1);
	EXPECT(ACK, 1, 1);
	refuse(APPROACH_IN);
	review();
	assert_stat(connections_handed_back, 0);
	refuse(APPROACH_OUT);
	review();
	assert_true(sock_has(scene.sock, MOVED));
	assert_true(scene.host->rebuilt.origin.outgoing);
}

TEST_IN(syn_sent, a_handshake_of_ours_is_left_for_the_kernel_to_repeat)
{
	refuse(APPROACH_OUT);
	review();
	assert_true(sock_has(scene.sock, MOVED));
}

TEST_IN(syn_sent, no_syn_is_sent_again_once_admission_refuses)
{
	refuse(APPROACH_OUT);
	SILENCE(AGES);
	assert_true(sock_has(scene.sock, MOVED));
}

TEST_IN(established, a_connection_that_the_kernel_refuses_is_reset)
{
	refuse(APPROACH_IN);
	scene.host->kernel_rebuilds = false;
	review();
	EXPECT(RST_ACK, 1, 1);
	assert_ended(scene.sock, ECONNRESET);
	assert_stat(hand_back_failures, 1);
}

TEST_IN(closed, many_connections_are_handed_back_and_the_admitted_one_stays)
{
	struct app *clients = app_create(scene.host);
	struct sock *listener = app_listen(scene.app, SERVER_PORT, CROWD), *socks[CROWD];

	for (uint16_t i = 0; i < CROWD; i++) {
		app_connect_by_mirror(clients, CLIENT_PORT + i, SERVER_PORT);
		socks[i] = sock_accept(listener);
	}
	SILENCE(0);
	refuse(APPROACH_IN);
	spared_port = CLIENT_PORT;
	review();
	for (uint16_t i = 0; i < CROWD; i++)
		assert_int_equal(sock_has(socks[i], MOVED), i > 0);
	assert_stat(handed_back_firewall, CROWD - 1);
}
