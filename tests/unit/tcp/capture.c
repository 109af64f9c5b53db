/* Which frames reach which capture, and that no reader can harm a connection. */
#include <stdio.h>

#include "tests/unit/rig/scene.h"

#define OWNER 1000
#define STRANGER 1001

enum {
	ROOTS,
	OWNERS,
	STRANGERS,
	READERS
};

static const uid_t users[READERS] = { ROOT_USER, OWNER, STRANGER };
static struct capture_area *areas[READERS];

static void give_to(struct captures *captures)
{
	for (uint32_t slot = 0; slot < READERS; slot++)
		captures_set(captures, slot, areas[slot], users[slot]);
}

static void keep(struct capture_area *area, uint32_t bytes)
{
	area->filter[0] = (struct sock_filter)BPF_STMT(BPF_RET, bytes);
	area->filter_steps = 1;
}

static int in_capture(void **state)
{
	in_closed(state);
	program_set_user(&scene.app->program, OWNER);
	for (uint32_t slot = 0; slot < READERS; slot++)
		keep(areas[slot] = sparse_alloc(sizeof(struct capture_area)), UINT32_MAX);
	give_to(&scene.host->engine.captures);
	give_to(&scene.host->stack.captures);
	return 0;
}

static int end(void **state)
{
	scene_end(state);
	for (uint32_t slot = 0; slot < READERS; slot++)
		sparse_free(areas[slot], sizeof(struct capture_area));
	return 0;
}

#define CAPTURE_TEST(name) TEST_WITH(name, in_capture, end)

/*
 * Empties a capture, and describes each frame by its direction, flags and any payload's length, as
 * in "<S >S.".
 */
static const char *captured(uint32_t reader)
{
	static char text[256];
	const struct capture_record *record;
	char *at = text;
	uint32_t lane;

	for (; (record = capture_peek(areas[reader], &lane)); capture_pop(areas[reader], lane)) {
		const uint8_t *frame = (const uint8_t *)(record + 1);
		struct segment segment;
		struct mac to;

		memcpy(&to, frame, sizeof(to));
		require(at < text + sizeof(text) - 16 && record->kept == record->length);
		require(wire_parse(frame, record->kept, &to, CHECKSUM_UNCHECKED, &segment) ==
			WIRE_TCP);
		at += sprintf(
			at, " %c%s%s%s%s%.0u",
			memcmp(&to, &scene.host->shm->interfaces[0].mac, sizeof(to)) ? '>' : '<',
			segment.flags & SEG_SYN ? "S" : "", segment.flags & SEG_FIN ? "F" : "",
			segment.flags & SEG_RST ? "R" : "", segment.flags & SEG_ACK ? "." : "",
			segment.length);
	}
	return at == text ? "" : text + 1;
}

static void assert_only_root_and_owner_saw(const char *expected)
{
	assert_string_equal(captured(ROOTS), expected);
	assert_string_equal(captured(OWNERS), expected);
	assert_string_equal(captured(STRANGERS), "");
}

CAPTURE_TEST(a_whole_connection_shows_once_and_in_order)
{
	scene_establish();
	SEND(ACK, 1, 1, 30);
	sock_read(scene.sock, 30);
	sock_write(scene.sock, 4 * MSS);
	EXPECT_SEGMENTS(1, 31, 4);
	sock_close(scene.sock);
	EXPECT(FIN_ACK, 1 + 4 * MSS, 31);
	SEND(FIN_ACK, 31, 2 + 4 * MSS);
	EXPECT(ACK, 2 + 4 * MSS, 32);

	assert_only_root_and_owner_saw("<S >S. <. <.30 >.1000 >.1000 >.1000 >.1000 >F. <F. >.");
	assert_stat(capture_frames, 2 * 11);
}

CAPTURE_TEST(a_segment_that_acceld_replays_shows_once)
{
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	SEND(SYN);
	EXPECT(SYN_ACK, 0, 1);
	SEND(ACK, 1, 1, 5);
	SEND(RST, 6);

	assert_stat(rx_bytes, 5);
	assert_only_root_and_owner_saw("<S >S. <.5 <R");
}

static void serve_and_catch_up(struct engine *engine)
{
	/* This thread plays both daemons, and acceld does not hold the fast path's locks. */
	struct held_locks fast_paths;

	IF_LOCK_CHECKS(fast_paths = held_locks);
	forget_held_locks();
	stack_serve(&scene.host->stack);
	IF_LOCK_CHECKS(held_locks = fast_paths);
	host_engine_io.catch_up(engine);
}

CAPTURE_TEST(a_segment_whose_flow_opens_during_its_burst_shows_once)
{
	struct peer second = peer_make(scene.host, CLIENT_PORT + 1, SERVER_PORT);
	struct engine *engine = &scene.host->engine;
	struct engine_io io = host_engine_io;
	struct frame frames[2];

	scene_establish();
	peer_send(&second, SYN);
	peer_expect(&second, SYN_ACK, 0, 1);
	scene.host->slow_path_held = true;
	peer_send(&second, ACK, 1, 1);
	/*
	 * The first frame makes the fast path ask for the arena. Run the slow path then, so that it
	 * opens the second frame's flow.
	 */
	io.catch_up = serve_and_catch_up;
	engine->io = &io;
	engine->programs[scene.app->program.index].arena = NULL;
	peer_build(&scene.peer, (struct step){ ACK, 1, 1, 3 }, &frames[0]);
	peer_build(&second, (struct step){ ACK, 1, 1, 4 }, &frames[1]);
	engine_receive(engine,
		       (struct rx_frame[]){ { frames[0].bytes, frames[0].length },
					    { frames[1].bytes, frames[1].length } },
		       2);
	engine->io = &host_engine_io;
	scene.host->slow_path_held = false;

	assert_stat(rx_bytes, 7);
	assert_string_equal(captured(OWNERS), "<S >S. <. <S >S. <.3 <.4 <.");
}

CAPTURE_TEST(a_refused_connection_shows)
{
	scene_connect();
	EXPECT(SYN);
	SEND(RST_ACK, 0, 1);
	assert_only_root_and_owner_saw(">S <R.");
}

CAPTURE_TEST(the_reset_that_ends_a_closed_connection_shows)
{
	scene_establish();
	SEND(ACK, 1, 1, 5);
	sock_close(scene.sock);
	EXPECT(RST_ACK, 1, 6);
	assert_only_root_and_owner_saw("<S >S. <. <.5 >R.");
}

CAPTURE_TEST(the_kernels_frames_are_for_root_alone)
{
	const struct segment kernels = { .tuple = tuple_reversed(&scene.peer.tuple),
					 .flags = SEG_ACK,
					 .peer_mac = station_mac(PEER_STATION) };
	struct frame frame;

	scene_establish();
	assert_only_root_and_owner_saw("<S >S. <.");
	/*
	 * A segment as for a connection that was handed back: it has the listener's port, but no
	 * flow.
	 */
	scene.peer.tuple.local_port++;
	SEND(ACK, 1, 1, 7);
	/* Make it look as if each slot had carried one of the program's frames before. */
	for (uint32_t i = 0; i < RING_SLOTS; i++)
		ring_slot_at(&scene.host->shm->outgoing, i)->program =
			(uint16_t)scene.app->program.index;
	frame_build(&frame, &scene.host->shm->interfaces[0].mac, &kernels);
	require(ring_push(&scene.host->shm->outgoing, frame.bytes, frame.length));
	scene.host->fast_rung = true;
	host_run(scene.host);
	host_discard_frames(scene.host);

	assert_string_equal(captured(ROOTS), "<.7 >.");
	assert_string_equal(captured(OWNERS), "");
}

CAPTURE_TEST(a_syn_that_the_kernel_would_forward_is_for_root_alone)
{
	scene.listener = app_listen(scene.app, SERVER_PORT, BACKLOG);
	/* The route that the kernel gives for a source address that this host does not have. */
	scene.host->detour.kind = ROUTE_ELSEWHERE;
	SEND(SYN);
	assert_string_equal(captured(ROOTS), "<S");
	assert_string_equal(captured(OWNERS), "");
}

CAPTURE_TEST(a_new_fast_path_goes_on_where_the_last_one_stopped)
{
	scene_establish();
	host_restart_fast_path(scene.host);
	give_to(&scene.host->engine.captures);
	SEND(RST, 1);
	assert_only_root_and_owner_saw("<S >S. <. <R");
}

CAPTURE_TEST(a_reader_that_scribbles_on_its_area_harms_only_itself)
{
	struct capture_area *area = areas[OWNERS];
	uint64_t seed = 1;

	scene_establish();
	for (uint32_t round = 0; round < 2000; round++) {
		struct capture_lane *lane = &area->lanes[0];

		lane->tail = round % 2 ? (uint32_t)random_next(&seed) : LANE_BYTES - round % 32;
		lane->head = lane->tail - random_below(&seed, 2 * LANE_BYTES);
		area->filter_steps = (uint32_t)random_next(&seed);
		SEND(ACK, 1 + round * MSS, 1, MSS);
		assert_int_equal(sock_read(scene.sock, MSS), MSS);
	}
	host_advance(scene.host, SECOND);
	host_discard_frames(scene.host);
	assert_int_equal(area->lanes[1].head | area->lanes[1].tail, 0);
	assert_true(area->lanes[0].dropped && !areas[ROOTS]->lanes[0].dropped);
}

static void offer(uint32_t lane, uint64_t time, uint32_t length)
{
	static uint8_t frame[CAPTURED_MAX];

	memset(frame, (uint8_t)time, sizeof(frame));
	captures_offer(&scene.host->engine.captures, 1u << ROOTS, lane,
		       &(struct sighting){ frame, length, time }, scene.host->engine.stats);
}

static void expect_record(uint64_t time, uint32_t length, uint32_t kept)
{
	uint32_t lane;
	const struct capture_record *record = capture_peek(areas[ROOTS], &lane);

	require(record);
	assert_int_equal(record->time, time);
	assert_int_equal(record->length, length);
	assert_int_equal(record->kept, kept);
	assert_int_equal(((const uint8_t *)(record + 1))[kept - 1], (uint8_t)time);
	capture_pop(areas[ROOTS], lane);
}

CAPTURE_TEST(a_full_lane_counts_what_it_drops_and_keeps_the_rest)
{
	struct capture_lane *lane = &areas[ROOTS]->lanes[0];

	lane->head = lane->tail = -4096u;
	for (uint32_t round = 1; round <= 3; round++) {
		uint32_t offered = 0;

		for (; lane->dropped < round; offered++)
			offer(0, offered, 1400 + offered % 99);
		assert_in_range(offered, LANE_BYTES / 1530, LANE_BYTES / 1400);
		for (uint32_t nth = 0; nth < offered - 1; nth++)
			expect_record(nth, 1400 + nth % 99, 1400 + nth % 99);
		assert_string_equal(captured(ROOTS), "");
	}
	assert_stat(capture_drops, 3);
}

CAPTURE_TEST(lanes_are_merged_by_time_and_frames_cut_to_the_filters_length)
{
	offer(1, 1, 100000);
	keep(areas[ROOTS], 50);
	offer(0, 3, 60);
	offer(SLOW_PATH_LANE, 2, 49);
	offer(1, 4, 100);
	areas[ROOTS]->filter_steps = 0;
	offer(1, 6, 100);

	expect_record(1, 100000, CAPTURED_MAX);
	expect_record(2, 49, 49);
	expect_record(3, 60, 50);
	expect_record(4, 100, 50);
	assert_string_equal(captured(ROOTS), "");
}
