/* What the kernel is told when a connection is handed back, and what happens if it refuses. */
#include "tests/unit/rig/scene.h"

#define MOVED (STATUS_MOVING | STATUS_KERNEL)

static int hand_back(struct sock *sock)
{
	return stack_hand_back(&scene.host->stack, &sock->app->program, sock->id, REASON_stdio);
}

static const struct snapshot *handed_back(struct sock *sock)
{
	scene.host->kernel_rebuilds = true;
	assert_int_equal(hand_back(sock), 0);
	assert_true(sock_has(sock, MOVED));
	return &scene.host->rebuilt;
}

static void assert_span(const struct snapshot *end, struct span span, uint16_t sender,
			uint32_t offset, uint32_t length)
{
	uint8_t bytes[PATTERN_BYTES];

	assert_int_equal(span.end - span.start, length);
	assert_true(stream_read(end->store, &span.cursor, span.start, bytes, length));
	assert_memory_equal(bytes, pattern_at(sender, offset), length);
}

TEST_IN(established, unread_unacknowledged_and_unsent_bytes_are_told_apart)
{
	const struct snapshot *end;

	SEND(ACK, 1, 1, 300);
	sock_read(scene.sock, 100);
	sock_write(scene.sock, 2 * MSS);
	EXPECT_SEGMENTS(1, 301, 2);
	SEND(ACK, 301, 1 + MSS);
	/* The fast path has not seen these bytes. */
	sock_write(scene.sock, 5000);
	end = handed_back(scene.sock);

	assert_span(end, end->unread, end->tuple.remote_port, 100, 200);
	assert_span(end, end->unacknowledged, end->tuple.local_port, MSS, MSS);
	assert_span(end, end->unsent, end->tuple.local_port, 2 * MSS, 5000);
	assert_int_equal(scene.sock->endpoint->moved_tx, end->unsent.end);
	assert_int_equal(scene.sock->endpoint->moved_rx, end->unread.start);
	assert_int_equal(scene.host->steered_flows, 0);
	assert_stat(connections_handed_back, 1);
	assert_stat(handed_back_stdio, 1);
	SILENCE(AGES);
}

TEST_IN(established, a_chain_that_the_fast_path_has_not_seen_is_found)
{
	const struct snapshot *end;

	sock_write(scene.sock, 10);
	sock_request(scene.sock, REQUEST_SHUT_WRITE);
	end = handed_back(scene.sock);
	assert_span(end, end->unsent, end->tuple.local_port, 0, 10);
	assert_true(end->fin_queued && !end->fin_sent);
}

TEST_IN(close_wait, a_fin_that_had_come_is_shown_to_the_kernel)
{
	const struct snapshot *end = handed_back(scene.sock);

	assert_int_equal(scene.host->given_count, 1);
	assert_int_equal(scene.host->given[0].flags, FIN_ACK);
	assert_int_equal(scene.host->given[0].seq, end->unread.end);
	assert_memory_equal(&scene.host->given[0].tuple, &end->tuple, sizeof(end->tuple));
}

TEST_IN(fin_wait_2, the_acknowledgement_of_our_fin_is_shown_to_the_kernel)
{
	const struct snapshot *end = handed_back(scene.sock);

	assert_true(end->fin_sent);
	assert_int_equal(scene.host->given[0].flags, ACK);
	assert_int_equal(scene.host->given[0].ack, end->unsent.end + 1);
}

TEST_IN(established, a_reset_that_had_come_is_shown_to_the_kernel)
{
	SEND(RST, 1);
	assert_true(handed_back(scene.sock)->quiet);
	assert_int_equal(scene.host->given[0].flags, RST);
}

TEST_IN(syn_sent, a_handshake_is_dropped_for_the_kernel_to_repeat)
{
	assert_int_equal(hand_back(scene.sock), 0);
	assert_true(sock_has(scene.sock, MOVED));
	SILENCE(AGES);
}

TEST_IN(established, a_connection_that_the_kernel_refuses_goes_on)
{
	sock_write(scene.sock, 10);
	assert_int_equal(hand_back(scene.sock), -EIO);
	assert_int_equal(scene.sock->endpoint->status, STATUS_CONNECTED);
	assert_stat(hand_back_failures, 1);
	EXPECT(ACK, 1, 1, 10);
	SEND(ACK, 1, 11);
	assert_int_equal(sock_unacked(scene.sock), 0);
}

TEST_IN(established, nonsense_in_the_endpoint_never_reaches_the_kernel)
{
	scene.host->kernel_rebuilds = true;
	scene.sock->endpoint->rx_consumed += 5;
	assert_int_equal(hand_back(scene.sock), -EIO);
	scene.sock->endpoint->rx_consumed -= 5;
	assert_stat(connections_handed_back, 0);
}

TEST_IN(established, urgent_data_in_the_window_moves_it_to_a_new_socket)
{
	scene.host->kernel_rebuilds = true;
	SEND(ACK | SEG_URG, 1u << 30, 1, 1);
	EXPECT(ACK, 1, 1);
	assert_false(sock_has(scene.sock, STATUS_MOVING));

	SEND(ACK | SEG_URG, 1, 1, 1);
	assert_true(sock_has(scene.sock, MOVED | STATUS_REPLACED));
	assert_true(stack_collect(&scene.app->program, scene.sock->id) >= 0);
	assert_int_equal(scene.host->given[0].flags, ACK | SEG_URG);
	assert_stat(handed_back_urgent_data, 1);
}
