/* Work that waits for the end of one or more bursts, so that it is done only once. */
#include "tests/unit/rig/scene.h"

static uint32_t flushes;

static void count_flush(struct engine *engine)
{
	flushes += engine->tx.count > 0;
	host_engine_io.flush(engine);
}

/*
 * Gives the engine one burst, and does not end the round. Each segment follows the last one's
 * payload, or if there is none acknowledges one byte more.
 */
static void receive_only(struct step step, uint32_t count)
{
	static struct frame frames[BURST];
	struct rx_frame burst[BURST];

	for (uint32_t i = 0; i < count; i++, step.seq += step.length, step.ack += !step.length) {
		peer_build(&scene.peer, step, &frames[i]);
		burst[i] = (struct rx_frame){ frames[i].bytes, frames[i].length };
	}
	engine_receive(&scene.host->engine, burst, count);
}

/* Ends the engine's round. Returns how many frames have left. */
static uint32_t end_round(void)
{
	uint32_t count;

	engine_serve(&scene.host->engine);
	engine_flush(&scene.host->engine);
	count = scene.host->sent_count;
	host_discard_frames(scene.host);
	return count;
}

TEST_IN(established, data_waits_for_the_acknowledgements_behind_a_full_burst_but_not_for_ever)
{
	uint32_t rounds = 0, sent = 0;

	scene.host->engine.has_tso = true;
	sock_write(scene.sock, 100 * MSS);
	EXPECT_SEGMENTS(1, 1, 10);
	receive_only((struct step){ ACK, 1, 2001 }, BURST);
	assert_int_equal(end_round(), 0);
	receive_only((struct step){ ACK, 1, 4001 }, 1);
	assert_int_equal(end_round(), 8);

	for (; !sent && rounds < 100; rounds++) {
		receive_only((struct step){ ACK, 1, 6001 + rounds * BURST }, BURST);
		sent = end_round();
	}
	assert_int_equal(rounds, 8);
}

TEST_IN(established, a_sleeping_reader_is_woken_when_the_held_acknowledgement_leaves)
{
	uint32_t wakes = scene.app->wakes;

	scene.app->program.arena->ready_sets[APP_READY_SET].sleep = READY_SET_ON_FUTEX;
	receive_only((struct step){ ACK, 1, 1, 100 }, BURST);
	assert_int_equal(end_round(), 0);
	assert_int_equal(scene.app->wakes, wakes);
	assert_int_equal(end_round(), 1);
	assert_int_equal(scene.app->wakes, wakes + 1);
}

TEST_IN(established, a_tso_frame_that_would_straddle_two_batches_starts_a_new_one)
{
	static struct engine_io io;
	struct engine *engine = &scene.host->engine;

	io = host_engine_io;
	io.flush = count_flush;
	engine->io = &io;
	engine->has_tso = true;
	receive_only((struct step){ ACK, 1001, 1, 1 }, BURST - 5);
	assert_int_equal(engine->tx.count, BURST - 5);

	sock_write(scene.sock, 10 * MSS);
	engine_serve(engine);
	assert_int_equal(flushes, 1);
	assert_int_equal(engine->tx.count, 10);
	end_round();
}

TEST_IN(established, a_reader_hears_of_long_segments_at_a_push_or_at_the_next_tick)
{
	const uint32_t length = 1400;

	sock_take_event(scene.sock);
	SEND(ACK, 1, 1, length);
	EXPECT(ACK, 1, 1 + length);
	assert_int_equal(sock_unread(scene.sock), length);
	assert_false(sock_take_event(scene.sock));
	SILENCE(ACK_TICK);
	assert_true(sock_take_event(scene.sock));

	SEND(ACK | SEG_PSH, 1 + length, 1, length);
	EXPECT(ACK, 1, 1 + 2 * length);
	assert_true(sock_take_event(scene.sock));
	SILENCE(2 * ACK_TICK);
	assert_false(sock_take_event(scene.sock));
	sock_read(scene.sock, 2 * length);
}

TEST_IN(established, events_wait_for_their_wake_batch_and_none_is_lost_to_a_full_queue)
{
	struct engine *engine = &scene.host->engine;

	sock_take_event(scene.sock);
	engine->batches_wakes = true;
	receive_only((struct step){ ACK, 1, 1, 1 }, 1);
	end_round();
	assert_int_equal(sock_unread(scene.sock), 1);
	assert_false(sock_take_event(scene.sock));
	engine_deliver_events(engine, 1);
	assert_true(sock_take_event(scene.sock));

	receive_only((struct step){ ACK, 2, 1, 1 }, 1);
	for (uint32_t i = 0; i < MAX_QUEUED_EVENTS; i++)
		engine_notify(engine, 0, 0);
	assert_true(sock_take_event(scene.sock));
	engine->batches_wakes = false;
	end_round();
}
