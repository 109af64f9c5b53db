/*
 * The RTO scan: flows that send now and then get their time-outs with no alert to the slow path for
 * each reply.
 */
#include "tests/unit/rig/scene.h"

#define REPLY 100

static uint32_t sent;

static void exchange(void)
{
	sock_write(scene.sock, REPLY);
	EXPECT(ACK, 1 + sent, 1, REPLY);
	sent += REPLY;
	SEND(ACK, 1, 1 + sent);
}

static int in_scanned(void **state)
{
	in_established(state);
	sent = 0;
	exchange();
	SILENCE(2 * RTO);
	return 0;
}

static uint64_t present_rto(void)
{
	struct conn *conn = conn_of_endpoint(&scene.app->program, scene.sock->id);
	uint64_t rto;

	flow_lock(conn->flow, LOCK_SLOW);
	rto = conn_rto(conn);
	flow_unlock(conn->flow);
	return rto;
}

static bool next_send_alerts(void)
{
	bool alerted;

	scene.host->slow_path_held = true;
	exchange();
	alerted = stack_has_work(&scene.host->stack);
	scene.host->slow_path_held = false;
	return alerted;
}

TEST_IN(scanned, a_flow_that_has_sent_lately_needs_no_alert)
{
	for (int i = 0; i < 5; i++) {
		assert_false(next_send_alerts());
		SILENCE(SECOND);
	}
}

TEST_IN(scanned, an_idle_flow_costs_no_timer)
{
	SILENCE(2 * SECOND);
	assert_int_equal(scene.host->stack.timers.count, 0);
	assert_true(next_send_alerts());
}

TEST_IN(scanned, a_loss_is_repaired_on_time_wherever_the_rto_scan_is)
{
	for (uint64_t pause = 2 * RTO; pause < 3 * SECOND; pause += 37 * MILLISECOND) {
		uint64_t rto;

		SILENCE(pause);
		rto = present_rto();
		sock_write(scene.sock, REPLY);
		EXPECT(ACK, 1 + sent, 1, REPLY);
		EXPECT_AFTER(rto, ACK, 1 + sent, 1, REPLY);
		sent += REPLY;
		SEND(ACK, 1, 1 + sent);
	}
}

TEST_IN(scanned, a_short_user_timeout_is_kept)
{
	scene.sock->endpoint->settings.user_timeout_ms = 5;
	sock_post(scene.sock);
	SILENCE(0);
	sock_write(scene.sock, REPLY);
	EXPECT(ACK, 1 + sent, 1, REPLY);
	EXPECT_AFTER(5 * MILLISECOND, RST_ACK, 1 + sent + REPLY, 1);
}
