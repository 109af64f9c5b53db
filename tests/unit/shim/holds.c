/* The shim's side of a pool file, with a scripted acceld. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/abi/pool_file.h"
#include "shim/daemon/mapping.h"
#include "shim/persist/chunks.h"
#include "shim/runtime/report.h"
#include "tests/unit/rig/test.h"

#define CHUNKS 4u

struct session session;
struct settings settings = { .log_level = LOG_INFO };

static int answer;
static unsigned requests, lines;

int session_request(struct control_message *message, int fd UNUSED, struct fd_list *received UNUSED)
{
	require(message->op == CONTROL_POOL && message->id == CHUNKS);
	requests++;
	return answer;
}

bool arena_reach(const void *address UNUSED, size_t size UNUSED)
{
	return true;
}

void log_line(const char *format UNUSED, ...)
{
	lines++;
}

static void add_process(uint32_t slot)
{
	session.arena->tokens[slot] = MAX_PROCESSES + slot;
	session.arena->process_slots = slot + 1;
}

static bool is_lent(uint32_t chunk)
{
	return arena_lent_chunks(session.arena, LARGE_CHUNKS / 64, bit_of(chunk));
}

static void next_generation(void)
{
	session.arena->daemon_generation += 2;
	assert_false(chunks_are_wanted());
	session.daemon_generation += 2;
}

static void offer_when_alone(int file)
{
	int zero = open("/dev/zero", O_RDWR | O_CLOEXEC);

	add_process(2);
	chunks_offer(file, CHUNKS);
	chunks_offer(file, CHUNKS);
	assert_true(chunks_are_wanted() && !requests && lines == 1);
	assert_int_equal(chunks_hold(pool_file_place(session.arena), 1), -1);
	session.arena->tokens[2] = 0;

	/* A pool file that could not be mapped does not prevent the mapping of the next. */
	chunks_offer(zero, CHUNKS);
	assert_true(!chunks_are_wanted() && !requests);
	chunks_disown();
	close(zero);

	answer = USE_KERNEL;
	chunks_offer(file, CHUNKS);
	assert_true(chunks_are_wanted());
	answer = 0;
	chunks_offer(file, CHUNKS);
	chunks_offer(file, CHUNKS);
	assert_true(!chunks_are_wanted() && requests == 2);
}

static void offer_again_in_each_generation(int file)
{
	/* A child has inherited the mapping. */
	add_process(2);
	next_generation();
	answer = -EDQUOT;
	chunks_offer(file, CHUNKS);
	assert_true(!chunks_are_wanted() && requests == 3);
	next_generation();
	assert_true(chunks_are_wanted());
}

static void hold(int file)
{
	const uint8_t *pool = pool_file_place(session.arena);
	const int64_t at = 2 * LARGE_CHUNK - 5;

	require(pwrite(file, "bytes", 5, at) == 5);
	assert_memory_equal(pool + at, "bytes", 5);
	assert_int_equal(chunks_hold(pool + at, 6), -1);
	assert_int_equal(chunks_hold(pool - 1, 1), -1);
	assert_int_equal(chunks_hold(pool + (size_t)CHUNKS * LARGE_CHUNK, 1), -1);
	assert_false(is_lent(1));
	assert_int_equal(chunks_hold(pool + at, 5), at);
	assert_int_equal(chunks_hold(pool + LARGE_CHUNK, LARGE_CHUNK), LARGE_CHUNK);
	chunks_release(LARGE_CHUNK);
	/* A send queue's reference that is dropped twice does not release the log's hold. */
	session.arena->loans.references[LARGE_CHUNKS + 1]--;
	assert_true(is_lent(1));
	session.arena->loans.references[LARGE_CHUNKS + 1]++;
	chunks_release(at);
	assert_false(is_lent(1));

	/* acceld has dropped this process, and may have taken back what it had borrowed. */
	session.arena->tokens[1] = 0;
	assert_int_equal(chunks_hold(pool, 1), -1);
	assert_false(is_lent(0));
	session.arena->tokens[1] = session.token;
}

/* This is one test, since a process cannot go back to never having had a pool file. */
TEST(a_pool_is_offered_held_and_disowned)
{
	int file = memfd_create("pool", MFD_CLOEXEC);

	require(!fallocate(file, 0, 0, (off_t)CHUNKS * LARGE_CHUNK));
	assert_false(chunks_are_wanted());
	session.arena = sparse_alloc(sizeof(struct arena));
	session.arena->loans.begun = true;
	add_process(1);
	session.token = session.arena->tokens[1];
	note_locked(&session, RANK_PROCESS);
	offer_when_alone(file);
	offer_again_in_each_generation(file);
	hold(file);
	chunks_disown();
	assert_false(chunks_are_wanted());
	assert_int_equal(chunks_hold(pool_file_place(session.arena), 1), -1);
	sparse_free(session.arena, sizeof(struct arena));
	close(file);
}
