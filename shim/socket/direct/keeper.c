/*
 * The keeper is a helper thread that runs while the process has rings. It does what cannot wait for
 * the program's next call, since the program may be busy elsewhere for ever: it flushes for a
 * reader that asks or has stopped reading, hands back the connections that have gone idle or that
 * another holder wants, and notices when acceld has gone.
 *
 * It opens no descriptor, since that would take the lowest free number from under the program.
 */
#include <sys/prctl.h>

#include "shim/daemon/pin.h"
#include "shim/runtime/helper.h"
#include "shim/socket/direct/conn.h"

/*
 * A server may have hundreds of processes, each with a keeper. Tests have few, and wait for them.
 */
#define TICK (40 * MILLISECOND)
#define TICK_IN_TESTS (10 * MILLISECOND)
/* Microseconds of one keeper_nap(). */
#define NAP 300
/* The keeper ends after this many ticks with no connection. */
#define IDLE_TICKS 8

/*
 * Bytes that have lain unread for this long are flushed. The reader may have begun to wait or read
 * past its hooks. Tests get longer, since they leave bytes in a ring on purpose.
 */
#define STALL_TIME (30 * MILLISECOND)
#define STALL_TIME_IN_TESTS SECOND

/* All under the process lock. */
static struct {
	struct helper thread;
	struct tracked *conns;
	bool is_running; /* it will look at `conns` again */
	bool must_end;
	bool is_resident; /* it could not be started again, so it sleeps where it would end */
	bool is_dormant;  /* that sleep has begun */
	uint32_t pauses;
	_Atomic uint32_t wakes; /* the futex on which it sleeps */
} keeper;

static void wake(void)
{
	atomic_fetch_add(&keeper.wakes, 1);
	sys(SYS_futex, &keeper.wakes, FUTEX_WAKE_PRIVATE, 1);
}

struct tracked *keeper_first(void)
{
	assert_holds(RANK_PROCESS);
	return keeper.conns;
}

static void watch_reader(struct tracked *conn, int fd, uint64_t now)
{
	struct direct *direct = conn->direct;
	uint64_t position = load_relaxed(&ring_theirs(direct->rings)->consumed);
	uint64_t limit = settings.takeover == TAKEOVER_AUTO ? STALL_TIME : STALL_TIME_IN_TESTS;

	if (!ring_has_unsent(direct->rings) || position != direct->peer_position ||
	    !direct->peer_stalled_at) {
		direct->peer_position = position;
		direct->peer_stalled_at = ring_has_unsent(direct->rings) ? now : 0;
		return;
	}
	/* The reader may have died. */
	direct_ask_kernel(conn, fd, now);
	if (now - direct->peer_stalled_at >= limit) {
		direct_flush(conn, fd);
		direct->stalls++;
	}
}

/* Whether the program has begun to write past the hooks, which can reorder the stream. */
static bool has_unseen_writes(struct tracked *conn, int fd)
{
	struct byte_counts counts;

	return conn->direct->knows_written && !custody_has_calls(&conn->custody, ONE_WRITER) &&
	       socket_read_counts(fd, &counts) &&
	       counts.written > load_relaxed(&conn->kernel_written);
}

static void review_gain(struct tracked *conn, int fd, uint64_t now)
{
	struct direct *direct = conn->direct;
	const struct gain in_period = {
		direct->gain.accelerated - direct->gain_at_review.accelerated,
		direct->gain.by_kernel - direct->gain_at_review.by_kernel,
	};

	if (now - direct->reviewed_at < BUSY_PERIOD || settings.takeover != TAKEOVER_AUTO)
		return;
	if (has_unseen_writes(conn, fd)) {
		log_at(LOG_ERROR,
		       "descriptor %d is written to past libc, so its bytes may be out of order",
		       fd);
		evidence_hold_off(&conn->evidence, 0, NEVER);
		direct_leave(conn, fd, REASON_call);
	}
	if (direct->stalls > 1)
		evidence_note_stalls(&conn->evidence, now);
	if (direct->stalls > 1 || !evidence_still_pays(in_period))
		direct_leave(conn, fd, REASON_idle);
	direct->gain_at_review = direct->gain;
	direct->reviewed_at = now;
	direct->stalls = 0;
}

static void tend(struct tracked *conn, uint64_t now)
{
	int fd = load_relaxed(&conn->file.fd);

	if (fd < 0 || custody_is_wanted(&conn->custody)) {
		direct_give_up(conn, fd, fd < 0 ? NO_REASON : REASON_shared, false);
		return;
	}
	conn_lock(conn);
	direct_serve(conn, fd);
	if (is_direct(conn)) {
		watch_reader(conn, fd, now);
		review_gain(conn, fd, now);
	}
	conn_unlock(conn);
	direct_reap(conn);
}

static void keeper_work(void)
{
	const uint64_t now = clock_now();

	assert_holds(RANK_PROCESS);
	offers_check_daemon();
	for (struct tracked *conn = keeper.conns, *next; conn; conn = next) {
		next = conn->next;
		tend(conn, now);
	}
}

void keeper_nap(_Atomic uint32_t *word, uint32_t value)
{
	const struct timespec time = to_timespec(NAP);
	_Atomic uint32_t unchanging = 0;
	uint32_t depth = 0;

	process_lock();
	/*
	 * A vfork child may have closed the descriptors that the work needs, so it lets the keeper
	 * have the lock. The program's other threads are kept out by a reservation
	 * (runtime/lock.h).
	 */
	if (in_vfork_child())
		depth = self.lock_depth - 1;
	else
		keeper_work();
	process_unlock();
	for (uint32_t i = 0; i < depth; i++)
		call_enter(), process_unlock();
	sys(SYS_futex, word ?: &unchanging, FUTEX_WAIT, value, &time);
	for (uint32_t i = 0; i < depth; i++)
		process_lock(), call_leave();
}

static int run(void *argument UNUSED)
{
	const struct timespec tick =
		to_timespec(settings.takeover == TAKEOVER_AUTO ? TICK : TICK_IN_TESTS);
	uint32_t idle_ticks = 0;

	sys(SYS_prctl, PR_SET_NAME, "accel-keeper");
	process_lock_past_reservation();
	while (!keeper.must_end && (idle_ticks < IDLE_TICKS || keeper.is_resident)) {
		const uint32_t wakes = load_relaxed(&keeper.wakes);
		const struct timespec *timeout = idle_ticks < IDLE_TICKS ? &tick : NULL;

		keeper.is_dormant = !timeout;
		process_unlock();
		sys(SYS_futex, &keeper.wakes, FUTEX_WAIT_PRIVATE, wakes, timeout);
		process_lock_past_reservation();
		keeper_work();
		idle_ticks = keeper.conns || !timeout ? 0 : idle_ticks + 1;
		if (idle_ticks >= IDLE_TICKS)
			offers_rest();
	}
	keeper.is_running = keeper.is_dormant = false;
	process_unlock();
	return 0;
}

static bool start(void)
{
	if (keeper.is_running)
		return true;
	if (keeper.thread.last_id > 0)
		helper_join(&keeper.thread);
	pin_lift();
	keeper.must_end = false;
	keeper.is_running = helper_start(&keeper.thread, run, NULL);
	return keeper.is_running;
}

bool keeper_start(void)
{
	assert_holds(RANK_PROCESS);
	return !keeper.pauses && start();
}

void keeper_adopt(struct tracked *conn)
{
	conn_list_add(&keeper.conns, conn);
	if (keeper.is_dormant)
		wake();
}

void keeper_before_last_thread(void)
{
	process_lock();
	/* A process that has no use for sockets gets no thread. */
	for_each_fd(fd, file, FILE_FRESH | FILE_LISTENER | FILE_EPOLL | FILE_TRACKED)
		keeper.is_resident = true;
	if (keeper.is_resident)
		keeper_start();
	process_unlock();
}

void keeper_pause(void)
{
	const struct timespec nap = to_timespec(50);

	if (in_vfork_child())
		return;
	process_lock();
	keeper.pauses++;
	keeper.must_end = true;
	while (keeper.is_running) {
		wake();
		process_unlock();
		sys(SYS_nanosleep, &nap, NULL);
		process_lock();
	}
	if (keeper.thread.last_id > 0)
		helper_join(&keeper.thread);
	keeper.thread.last_id = 0;
	process_unlock();
}

void keeper_resume(void)
{
	if (in_vfork_child())
		return;
	process_lock();
	if (keeper.pauses && !--keeper.pauses && (keeper.conns || keeper.is_resident) && !start()) {
		for_each_fd(fd, file, FILE_TRACKED)
			direct_hand_back(as_tracked(file), fd, REASON_resources);
	}
	process_unlock();
}

void keeper_after_fork_in_child(void)
{
	keeper.conns = NULL;
	keeper.is_running = keeper.is_resident = keeper.is_dormant = false;
	keeper.thread.last_id = 0;
	store_relaxed(&keeper.thread.id, 0);
}
