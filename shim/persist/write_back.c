/*
 * Who writes the log back, and when: a background thread, and any caller that cannot wait for it.
 */
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "common/base/placement.h"
#include "shim/daemon/pin.h"
#include "shim/persist/board.h"
#include "shim/persist/state.h"
#include "shim/runtime/helper.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/report.h"

/* A pass begins when a record has waited for DELAY, or when 1/START_DIVISOR of the log is full. */
#define DELAY (100 * MILLISECOND)
#define START_DIVISOR 8
/* A pass writes back at most 1/PASS_DIVISOR of the log, so that space is freed in steps. */
#define PASS_DIVISOR 4
#define RETRY_INTERVAL SECOND

static struct helper helper;
static struct board *board;
static _Atomic bool stopping, idle;
static _Atomic uint32_t callers; /* threads of the program that wait for the write-back lock */

#define the_log (&persistence.log)

void write_back_lock(void)
{
	atomic_fetch_add(&callers, 1);
	mutex_lock(&persistence.write_back_lock, RANK_WAL_WRITE_BACK);
	if (atomic_fetch_sub(&callers, 1) == 1)
		sys(SYS_futex, &callers, FUTEX_WAKE_PRIVATE, 1);
}

void write_back_unlock(void)
{
	mutex_unlock(&persistence.write_back_lock);
}

static int note_outcome(int error)
{
	if (!error)
		return 0;
	tally(log_errors, 1);
	atomic_store(&persistence.failure, error);
	atomic_store(&persistence.unreported, error);
	return error;
}

/*
 * One pass: writes records back and syncs them. It syncs even after a failed write, so that the
 * space of the earlier records is freed.
 */
static int pass(uint64_t position, uint64_t budget)
{
	uint64_t before = atomic_load(&the_log->bytes_written_back);
	int error = wlog_write(the_log, position, budget), unsynced = wlog_commit(the_log);

	assert_holds(RANK_WAL_WRITE_BACK);
	tally(log_bytes_digested, atomic_load(&the_log->bytes_written_back) - before);
	if (!error && !unsynced) {
		atomic_store(&persistence.failure, 0);
		return 0;
	}
	return note_outcome(error ?: unsynced);
}

int write_back_show(uint64_t position)
{
	int error = 0;

	if (atomic_load(&the_log->shown) >= position)
		return 0;
	write_back_lock();
	if (is_owner())
		error = note_outcome(
			wlog_show(the_log, min_of(position, atomic_load(&the_log->head))));
	write_back_unlock();
	return error;
}

int write_back_commit(uint64_t position)
{
	int error = 0;

	if (atomic_load(&the_log->tail) >= position)
		return 0;
	write_back_lock();
	if (is_owner() && atomic_load(&the_log->tail) < position)
		error = pass(min_of(position, atomic_load(&the_log->head)), UINT64_MAX);
	write_back_unlock();
	return error;
}

int write_back_make_room(size_t length)
{
	int error = 0;

	if (likely(wlog_has_room(the_log, length)))
		return 0;
	tally(log_waits, 1);
	write_back_lock();
	while (!error && !wlog_has_room(the_log, length))
		error = pass(atomic_load(&the_log->head), the_log->view.ring_bytes / PASS_DIVISOR);
	write_back_unlock();
	return error;
}

static uint64_t enough(void)
{
	return the_log->view.ring_bytes / START_DIVISOR;
}

void write_back_thread_note_record(size_t length)
{
	uint64_t waiting = wlog_waiting(the_log);

	/* The thread sets `idle` and then reads the head. One of us sees the other's write. */
	if ((atomic_load(&idle) && atomic_exchange(&idle, false)) ||
	    (waiting >= enough() && waiting - length < enough()))
		board_ring(board);
}

static void answer(void)
{
	uint32_t asked = atomic_load(&board->asked);

	if (asked == atomic_load(&board->answered))
		return;
	for (unsigned number = 0; number < WLOG_FILES; number++) {
		if (atomic_exchange(&board->files[number].wanted, false))
			wal_file_expel(number);
	}
	write_back_show(atomic_load(&the_log->head));
	atomic_store(&board->answered, asked);
	sys(SYS_futex, &board->answered, FUTEX_WAKE, INT_MAX);
}

static int pass_after_callers(uint64_t head)
{
	uint32_t waiting;
	int error;

	while ((waiting = atomic_load(&callers)))
		sys(SYS_futex, &callers, FUTEX_WAIT_PRIVATE, waiting);
	mutex_lock(&persistence.write_back_lock, RANK_WAL_WRITE_BACK);
	error = pass(head, the_log->view.ring_bytes / PASS_DIVISOR);
	write_back_unlock();
	return error;
}

/*
 * Runs a pass if one is due. *@due is when that is, or NEVER while no record waits. Returns when to
 * look again.
 */
static uint64_t step(uint64_t now, uint64_t *due)
{
	uint64_t head = atomic_load(&the_log->head);

	if (head == atomic_load(&the_log->tail)) {
		*due = NEVER;
		atomic_store(&idle, true);
		return head == atomic_load(&the_log->head) ? NEVER : now;
	}
	*due = min_of(*due, now + (atomic_load(&persistence.failure) ? RETRY_INTERVAL : DELAY));
	if (now < *due && (wlog_waiting(the_log) < enough() || atomic_load(&persistence.failure)))
		return *due;
	if (pass_after_callers(head))
		*due = clock_now() + RETRY_INTERVAL;
	else if (atomic_load(&the_log->tail) >= head)
		*due = now + DELAY;
	return now;
}

static int run(void *argument UNUSED)
{
	uint64_t due = NEVER;

	call_enter();
	sys(SYS_prctl, PR_SET_NAME, "accel-digest");
	for (;;) {
		uint32_t ticket = atomic_load(&board->doorbell);
		struct timespec nap;
		uint64_t now, next;

		answer();
		if (atomic_load(&stopping))
			return 0;
		now = clock_now();
		next = step(now, &due);
		nap = to_timespec(next - now);
		if (next != now)
			sys(SYS_futex, &board->doorbell, FUTEX_WAIT, ticket,
			    next == NEVER ? NULL : &nap);
	}
}

/*
 * Maps the buffer for direct writes. Huge pages make each write a few large requests to the disk.
 */
static uint8_t *map_staging(void)
{
	uint8_t *room = map_apart(WLOG_STAGING_BYTES + HUGE_PAGE_BYTES), *start;

	if (!room)
		return NULL;
	start = room + -(uintptr_t)room % HUGE_PAGE_BYTES;
	sys(SYS_madvise, start, WLOG_STAGING_BYTES, MADV_HUGEPAGE);
	sys(SYS_madvise, start, WLOG_STAGING_BYTES, MADV_DONTDUMP);
	/* The disk may have these pages pinned, and fork() would then have to copy them. */
	sys(SYS_madvise, start, WLOG_STAGING_BYTES, MADV_WIPEONFORK);
	return start;
}

bool write_back_thread_start(void)
{
	static uint8_t *staging;

	assert_holds(RANK_PROCESS);
	staging = staging ?: map_staging();
	write_back_lock();
	the_log->staging = staging;
	write_back_unlock();
	board = the_board;
	atomic_store(&stopping, false);
	pin_lift();
	if (helper_start(&helper, run, NULL))
		return true;
	complain("cannot start the digest's thread", "; files go through the kernel");
	return false;
}

void write_back_thread_stop(void)
{
	assert_holds(RANK_PROCESS);
	atomic_store(&stopping, true);
	board_ring(board);
	helper_join(&helper);
}

void write_back_thread_forget(void)
{
	atomic_store(&callers, 0);
}
