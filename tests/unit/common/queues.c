/* The ring of frames, and the handshakes by which a sleeper is woken. */
#include <pthread.h>
#include <sched.h>

#include "common/daemons/shm.h"
#include "tests/unit/rig/test.h"

#define FRAMES 200000u

static struct ring ring;

TEST(a_ring_keeps_order_and_refuses_when_full_as_its_counters_wrap)
{
	ring.head = ring.tail = UINT32_MAX - 10;
	assert_null(ring_peek(&ring));
	for (uint32_t i = 0; i < RING_SLOTS; i++)
		assert_true(ring_push(&ring, &i, sizeof(i)));
	assert_false(ring_push(&ring, "", 1));
	for (uint32_t i = 0; i < RING_SLOTS; i++, ring_pop(&ring)) {
		assert_int_equal(ring_peek(&ring)->length, sizeof(i));
		assert_memory_equal(ring_peek(&ring)->frame, &i, sizeof(i));
	}
	assert_null(ring_peek(&ring));
}

TEST(a_ring_refuses_an_oversized_frame)
{
	static const uint8_t frame[RING_FRAME_MAX + 1];

	assert_false(ring_push(&ring, frame, sizeof(frame)));
	assert_null(ring_peek(&ring));
}

TEST(long_frames_stay_whole_wherever_in_the_ring_they_begin)
{
	static uint8_t frame[RING_FRAME_MAX + RING_SLOTS];

	for (size_t i = 0; i < sizeof(frame); i++)
		frame[i] = (uint8_t)(i % 251);
	/* Each round takes an odd number of slots, so one begins at every slot. */
	for (uint32_t round = 0; round < RING_SLOTS; round++) {
		assert_true(ring_push(&ring, frame + round, RING_FRAME_MAX));
		assert_true(ring_push_on(&ring, 3, frame, JUMBO_FRAME_MAX));
		assert_int_equal(ring_count(&ring) % 2, 1);
		assert_int_equal(memcmp(ring_peek(&ring)->frame, frame + round, RING_FRAME_MAX), 0);
		ring_pop(&ring);
		assert_int_equal(ring_peek(&ring)->interface, 3);
		assert_int_equal(memcmp(ring_peek(&ring)->frame, frame, JUMBO_FRAME_MAX), 0);
		ring_pop(&ring);
	}
	assert_null(ring_peek(&ring));
}

static void *produce(void *unused UNUSED)
{
	for (uint32_t i = 0; i < FRAMES; i++) {
		while (!ring_push(&ring, &i, sizeof(i)))
			sched_yield();
	}
	return NULL;
}

TEST(a_ring_carries_frames_between_threads)
{
	uint32_t wrong = 0;
	pthread_t producer;

	require(!pthread_create(&producer, NULL, produce, NULL));
	for (uint32_t i = 0; i < FRAMES; i++, ring_pop(&ring)) {
		const struct ring_slot *slot;

		while (!(slot = ring_peek(&ring)))
			sched_yield();
		wrong += memcmp(slot->frame, &i, sizeof(i)) != 0;
	}
	pthread_join(producer, NULL);
	assert_int_equal(wrong, 0);
}

TEST(a_mailbox_asks_for_a_wake_up_until_one_has_been_made)
{
	static struct mailbox mailbox;

	assert_true(mailbox_arm(&mailbox));
	assert_true(mailbox_post(&mailbox, 1));
	/* The first poster may have been stopped before it could wake the daemon. */
	assert_true(mailbox_post(&mailbox, 2));
	mailbox_disarm(&mailbox, mailbox.armed);
	assert_false(mailbox_post(&mailbox, 3));
	assert_false(mailbox_arm(&mailbox));
}

TEST(a_late_poster_does_not_disarm_the_daemons_next_sleep)
{
	static struct mailbox mailbox;
	uint32_t first;

	mailbox_arm(&mailbox);
	first = mailbox.armed;
	mailbox_arm(&mailbox);
	mailbox_disarm(&mailbox, first);
	assert_true(mailbox_post(&mailbox, 1));
}

TEST(lanes_are_apart_until_gathered_and_any_of_them_keeps_the_fast_path_awake)
{
	static const uint32_t ids[] = { 1, 2, 70, MAX_ENDPOINTS - 1 };
	struct arena *arena = sparse_alloc(sizeof(*arena));
	struct mailbox *mailbox = &arena->to_fast[MAX_CORES - 1];
	uint32_t one = arena_open_lane(arena, 0), other = arena_open_lane(arena, 62), id;
	struct bitset_scan scan = { 0 };

	assert_true(one && other && one != other && mailbox_arm(mailbox));
	assert_true(mailbox_post_in(mailbox, other, ids[0]));
	assert_false(bitset_pending(&mailbox->endpoints) || mailbox_arm(mailbox));
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		mailbox_post_in(mailbox, i == 1 ? 0 : one, ids[i]);

	assert_true(mailbox_gather(mailbox, &(uint8_t){ 0 }));
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		assert_true(bitset_next(&mailbox->endpoints, &scan, &id) && id == ids[i]);
	assert_false(bitset_next(&mailbox->endpoints, &scan, &id) || mailbox_pending(mailbox));
	sparse_free(arena, sizeof(*arena));
}

static struct mailbox ordered;

/* Takes all that is in the mailbox. Returns how many ids that was. */
static uint32_t take_in_order(uint32_t *ids)
{
	struct arrivals_scan scan = { 0 };
	uint32_t count = 0;

	assert_true(mailbox_gather(&ordered, &(uint8_t){ 0 }));
	while (arrivals_step(&ordered.order, &ordered.endpoints, &scan)) {
		while (arrivals_next(&ordered.order, &ordered.endpoints, &scan, &ids[count]))
			count++;
	}
	assert_false(mailbox_pending(&ordered));
	return count;
}

TEST(each_lane_of_a_mailbox_keeps_the_order_of_first_posts)
{
	const uint32_t posts[] = { 70000, 5, 64, 70000, 3, 5, 4097 };
	const uint32_t expected[] = { 70000, 5, 64, 3, 4097 };
	uint32_t ids[ARRAY_SIZE(posts) + 1];

	ordered.open_lanes = bit_of(1);
	for (uint32_t lane = 0; lane < 2; lane++) {
		for (size_t i = 0; i < ARRAY_SIZE(posts); i++)
			mailbox_post_in(&ordered, lane, posts[i]);
		assert_int_equal(take_in_order(ids), ARRAY_SIZE(expected));
		assert_memory_equal(ids, expected, sizeof(expected));
	}
}

TEST(a_post_that_is_half_done_during_a_scan_keeps_its_place)
{
	uint32_t ids[3], position;

	mailbox_post(&ordered, 9);
	position = ordered.order.tail++;
	assert_int_equal(take_in_order(ids), 1);

	ordered.order.entries[position % ARRIVALS_MAX] = arrivals_lap(position) | 7;
	bitset_add(&ordered.endpoints, 7);
	mailbox_post(&ordered, 3);
	assert_int_equal(take_in_order(ids), 2);
	assert_memory_equal(ids, ((uint32_t[]){ 7, 3 }), 2 * sizeof(*ids));
}

TEST(posts_beyond_the_log_lose_only_their_order)
{
	enum {
		POSTS = ARRIVALS_MAX + 100
	};
	static uint32_t ids[POSTS + 1];

	for (int round = 0; round < 2; round++) {
		for (uint32_t id = POSTS; id; id--)
			mailbox_post(&ordered, id);
		assert_int_equal(take_in_order(ids), POSTS);
		for (uint32_t i = 0; i < POSTS; i++)
			assert_int_equal(ids[i],
					 i < ARRIVALS_MAX ? POSTS - i : i - ARRIVALS_MAX + 1);
	}
}

static void note_wake(void *context, uint32_t ready_set, enum ready_set_sleep how)
{
	((uint32_t *)context)[ready_set] += how;
}

TEST(every_watching_ready_set_is_notified_and_a_sleeping_one_is_woken_once)
{
	static uint32_t woken[MAX_READY_SETS];
	const uint32_t id = 70, far = MAX_READY_SETS - 1;
	struct arena *arena = sparse_alloc(sizeof(*arena));

	*watcher_word(arena, id, 0) = bit_of(1) | bit_of(2);
	*watcher_word(arena, id, far / 64) = bit_of(far);
	arena->endpoints[id].watcher_words = bit_of(far / 64);
	arena->ready_sets[2].sleep = arena->ready_sets[3].sleep = READY_SET_ON_FUTEX;
	arena->ready_sets[far].sleep = READY_SET_ON_DOORBELL;
	endpoint_notify(arena, id, note_wake, woken);
	endpoint_notify(arena, id, note_wake, woken);

	for (uint32_t ready_set = 0; ready_set < MAX_READY_SETS; ready_set++) {
		uint32_t base = 0;

		assert_int_equal(bitset_take(&arena->ready_sets[ready_set].changed, &base),
				 ready_set == 1 || ready_set == 2 || ready_set == far ? bit_of(id)
										      : 0);
		assert_int_equal(woken[ready_set], ready_set == 2     ? READY_SET_ON_FUTEX
						   : ready_set == far ? READY_SET_ON_DOORBELL
								      : 0);
	}
	sparse_free(arena, sizeof(*arena));
}
