#include <limits.h>
#include <sys/mman.h>

#include "shim/runtime/memory.h"
#include "shim/socket/direct/conn.h"

/*
 * How long a holder waits for the owner, or for the peer's flush. Each takes one tick of a keeper,
 * unless that process is dead or stopped.
 */
#define LONGEST_WAIT SECOND
/* How long it waits for an owner that has failed before, until that owner answers again. */
#define SLOW_OWNER_WAIT (50 * MILLISECOND)

/* The records that one fork has made. */
struct record_block {
	struct custody_record *records;
	size_t count;
	size_t used;	 /* by this process's connections */
	bool has_others; /* records of connections that this process no longer holds */
};

static struct slab slab = { .size = sizeof(struct record_block) };

/* The last owner that was waited for in vain. It may be stopped, and own many connections. */
static _Atomic uint32_t slow_owner;

/* Waits until the owner has given up its rings, has died, or has taken too long. */
static void await_owner(struct custody_record *record, uint32_t owner)
{
	const bool is_slow = owner == load_relaxed(&slow_owner);
	const uint64_t deadline = clock_now() + (is_slow ? SLOW_OWNER_WAIT : LONGEST_WAIT);

	while (atomic_load(&record->owner) == owner) {
		atomic_store(&record->is_wanted, true);
		if (clock_now() >= deadline || sys(SYS_tgkill, owner, owner, 0) == -ESRCH) {
			store_relaxed(&slow_owner, owner);
			atomic_compare_exchange_strong(&record->owner, &owner, 0);
			return;
		}
		keeper_nap(&record->owner, owner);
	}
	if (is_slow)
		store_relaxed(&slow_owner, 0);
}

/*
 * Waits for the peer's flush of what the last owner left unread. If the receive buffer is in the
 * way, the program must read first, and its next call waits again.
 */
static void await_flush(struct custody_record *record, int fd, uint64_t complete_at)
{
	const uint32_t much = (uint32_t)socket_int_option(fd, SOL_SOCKET, SO_RCVBUF) / 4;
	const uint64_t deadline = clock_now() + LONGEST_WAIT;
	int result;

	if (atomic_exchange(&record->must_restore_linger, false))
		sys(SYS_setsockopt, fd, SOL_SOCKET, SO_LINGER, &record->linger,
		    sizeof(record->linger));
	while (!(result = socket_has_received(fd, complete_at))) {
		uint32_t unread = socket_unread(fd);
		bool is_late = clock_now() >= deadline;

		if (unread && (unread >= much || is_late))
			return;
		if (is_late)
			break;
		keeper_nap(&record->owner, 0);
	}
	if (result <= 0) {
		log_at(LOG_ERROR, "descriptor %d is reset: its peer has not sent its last bytes",
		       fd);
		socket_reset(fd);
	}
	atomic_compare_exchange_strong(&record->complete_at, &complete_at, 0);
}

void custody_await(struct tracked *conn, int fd)
{
	struct custody_record *record = custody_record(&conn->custody);
	uint32_t owner = atomic_load(&record->owner);
	uint64_t complete_at;

	/* Another thread of this process is taking the connection over, or has done so. */
	if (owner == (uint32_t)table_owner) {
		process_lock();
		if (!has_rings(conn))
			atomic_compare_exchange_strong(&record->owner, &owner, 0);
		process_unlock();
		return;
	}
	if (owner)
		await_owner(record, owner);
	complete_at = atomic_load(&record->complete_at);
	if (complete_at)
		await_flush(record, fd, complete_at);
}

bool custody_claim(struct custody *custody)
{
	struct custody_record *record = custody_record(custody);
	uint32_t nobody = 0;

	if (!record)
		return true;
	if (atomic_load(&record->complete_at) ||
	    !atomic_compare_exchange_strong(&record->owner, &nobody, (uint32_t)table_owner))
		return false;
	atomic_store(&record->is_wanted, false);
	/* A holder sets this and then looks for an owner. */
	if (!atomic_load(&record->has_escaped))
		return true;
	custody_release(custody, 0);
	return false;
}

bool custody_is_wanted(struct custody *custody)
{
	struct custody_record *record = custody_record(custody);

	return record && (load_relaxed(&record->is_wanted) ||
			  load_relaxed(&record->owner) != (uint32_t)table_owner);
}

void custody_reset_at_close(struct custody *custody, int fd)
{
	struct custody_record *record = custody_record(custody);
	const struct linger abortive = { true, 0 };
	socklen_t size = sizeof(abortive);

	if (record)
		atomic_store(&record->must_restore_linger, !sys(SYS_getsockopt, fd, SOL_SOCKET,
								SO_LINGER, &record->linger, &size));
	sys(SYS_setsockopt, fd, SOL_SOCKET, SO_LINGER, &abortive, sizeof(abortive));
}

void custody_release(struct custody *custody, uint64_t complete_at)
{
	struct custody_record *record = custody_record(custody);
	uint32_t owner = (uint32_t)table_owner;

	if (!record)
		return;
	if (complete_at)
		atomic_store(&record->complete_at, complete_at);
	atomic_compare_exchange_strong(&record->owner, &owner, 0);
	if (atomic_load(&record->is_wanted))
		sys(SYS_futex, &record->owner, FUTEX_WAKE, INT_MAX);
}

static struct record_block *make_block(size_t count)
{
	struct record_block *block = slab_take(&slab);
	long memory = block ? sys(SYS_mmap, NULL, count * sizeof(*block->records),
				  PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)
			    : -ENOMEM;

	if (memory >= 0) {
		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		*block = (struct record_block){ (struct custody_record *)memory, count };
		return block;
	}
	if (block)
		slab_return(&slab, block);
	return NULL;
}

static void share(struct tracked *conn, struct record_block *block)
{
	struct custody *custody = &conn->custody;
	struct custody_record *record = &block->records[block->used++];
	/* Later calls still add to and take from this word, so leave room on both sides. */
	const uint64_t moved = CALLS_ARE_SHARED | CALLS_ARE_SHARED / 2;
	uint64_t calls = atomic_load(&custody->calls);

	custody->block = block;
	holders_join(&record->holders);
	store_relaxed(&record->owner, has_rings(conn) ? (uint32_t)table_owner : 0);
	atomic_store(&custody->record, record);
	do
		atomic_store(&record->calls, calls);
	while (!atomic_compare_exchange_strong(&custody->calls, &calls, moved));
}

void custody_share_all(void)
{
	struct record_block *block;
	size_t count = 0;

	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_TRACKED)
		count += !custody_record(&as_tracked(file)->custody);
	if (!count)
		return;
	block = make_block(count);
	for_each_fd(fd, file, FILE_TRACKED) {
		if (custody_record(&as_tracked(file)->custody))
			continue;
		if (block)
			share(as_tracked(file), block);
		else
			tracked_escape(fd, REASON_resources);
	}
}

void tracked_after_confinement(void)
{
	process_lock();
	/* Once the last connection of a block has left, the block is unmapped. */
	for_each_fd(fd, file, FILE_TRACKED) {
		const struct record_block *block = as_tracked(file)->custody.block;

		if (block && block->has_others)
			tracked_escape(fd, REASON_confined);
	}
	process_unlock();
}

void custody_drop(struct custody *custody)
{
	struct record_block *block = custody->block;

	assert_holds(RANK_PROCESS);
	if (!block)
		return;
	holders_leave(&custody_record(custody)->holders);
	block->has_others = true;
	if (--block->used)
		return;
	sys(SYS_munmap, block->records, block->count * sizeof(*block->records));
	slab_return(&slab, block);
}
