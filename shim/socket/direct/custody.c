#include <limits.h>
#include <sys/mman.h>

#include "shim/runtime/memory.h"
#include "shim/socket/direct/conn.h"

/*
 * How long a holder waits for the owner, or for the peer's flush. Each takes one tick of a keeper,
 * unless that process is dead or stopped.
 */
#define LONGEST_WAIT SECOND

/* The records that one fork has made. */
struct record_block {
	struct custody_record *records;
	size_t count;
	size_t used; /* by this process's connections */
};

static struct slab slab = { .size = sizeof(struct record_block) };

/* Whether to stop waiting for @owner. It may be a zombie, or stopped, and own many connections. */
static bool owner_has_failed(uint32_t owner, uint64_t deadline)
{
	static _Atomic uint32_t last_failed;

	if (owner != load_relaxed(&last_failed) && clock_now() < deadline &&
	    sys(SYS_kill, owner, 0) != -ESRCH)
		return false;
	store_relaxed(&last_failed, owner);
	return true;
}

void custody_await(struct tracked *conn, int fd)
{
	struct custody_record *record = custody_record(&conn->custody);
	uint64_t deadline = clock_now() + LONGEST_WAIT, complete_at;
	uint32_t owner;
	int result = 0;

	while ((owner = atomic_load(&record->owner))) {
		/* Another thread of this process is taking the connection over, or has done so. */
		if (owner == (uint32_t)table_owner) {
			process_lock();
			if (!has_rings(conn))
				atomic_compare_exchange_strong(&record->owner, &owner, 0);
			process_unlock();
			return;
		}
		atomic_store(&record->is_wanted, true);
		if (owner_has_failed(owner, deadline)) {
			atomic_compare_exchange_strong(&record->owner, &owner, 0);
			break;
		}
		keeper_nap(&record->owner, owner);
	}
	deadline = clock_now() + LONGEST_WAIT;
	complete_at = atomic_load(&record->complete_at);
	while (complete_at && !(result = socket_has_received(fd, complete_at)) &&
	       clock_now() < deadline)
		keeper_nap(&record->owner, 0);
	if (complete_at && result <= 0) {
		log_at(LOG_ERROR, "descriptor %d is reset: its peer has not sent its last bytes",
		       fd);
		socket_reset(fd);
	}
	atomic_compare_exchange_strong(&record->complete_at, &complete_at, 0);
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

void custody_drop(struct custody *custody)
{
	struct record_block *block = custody->block;

	assert_holds(RANK_PROCESS);
	if (!block || --block->used)
		return;
	sys(SYS_munmap, block->records, block->count * sizeof(*block->records));
	slab_return(&slab, block);
}
