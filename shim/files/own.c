#include "shim/files/own.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

#include "shim/files/limit.h"

/* Free numbers kept between the program's and ours, for opens that no hook sees. */
#define MARGIN 4

/* The shim's optional descriptors take at most one in this many of the program's numbers. */
#define OPTIONAL_ONE_IN 8

_Atomic int own_crowded_from = INT_MAX;

static int soft_limit, hard_limit; /* as last read, and at most MAX_FDS */
static int lowest = FD_SETSIZE;	   /* new descriptors go here or above, if the limits allow */
static int below_limit;		   /* how many movable ones have numbers below the soft limit */
static _Atomic bool long_table;	   /* see own_has_lengthened_table() */

static struct own_fd reserve = { .movable = true };
static bool has_spent_limit; /* own_spend_reserve() has raised the soft limit */

static struct own_fd *as_own(struct file *file)
{
	return container_of(file, struct own_fd, file);
}

/* Counts @own, at number @fd, in or out by @change. Also with NULL, updates own_crowded_from. */
static void count_below_limit(struct own_fd *own, int fd, int change)
{
	int near_limit;

	if (own && own->movable && fd < soft_limit)
		below_limit += change;
	near_limit = soft_limit - below_limit - MARGIN;
	store_relaxed(&own_crowded_from,
		      below_limit ? min_of(lowest - MARGIN, near_limit) : INT_MAX);
}

void own_heed_limit(void)
{
	struct rlimit limit = { FD_SETSIZE, FD_SETSIZE };
	int before = soft_limit;

	assert_holds(RANK_PROCESS);
	if (limit_is_raised())
		return;
	sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
	soft_limit = (int)min_of(limit.rlim_cur, (rlim_t)MAX_FDS);
	hard_limit = (int)min_of(limit.rlim_max, (rlim_t)MAX_FDS);
	if (soft_limit == before)
		return;
	below_limit = 0;
	count_below_limit(NULL, 0, 0);
	for_each_fd(fd, file, FILE_OWN)
		count_below_limit(as_own(file), fd, 1);
}

static int copy_from(int fd, int first)
{
	long copy = sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, first);

	if (copy >= MAX_FDS)
		sys(SYS_close, copy);
	return copy < 0 || copy >= MAX_FDS ? -EMFILE : (int)copy;
}

/* Copies @fd to a number that the program is not about to need. */
static int copy_out_of_reach(int fd)
{
	int first = min_of(lowest, max_of(soft_limit, FD_SETSIZE)), copy = -EMFILE;

	if (first < soft_limit)
		copy = copy_from(fd, first);
	if (copy < 0 && soft_limit < hard_limit && limit_raise()) {
		copy = copy_from(fd, first < hard_limit ? first : soft_limit);
		limit_restore();
	}
	return copy;
}

/* As copy_out_of_reach(), but settles for a number that the program could use. */
static int copy_high(int fd)
{
	int copy;

	own_heed_limit();
	copy = copy_out_of_reach(fd);
	/* Search down from the soft limit, for roughly the highest free number. */
	for (int room = below_limit + 1; copy < 0 && room < 2 * soft_limit; room += room / 4 + 1)
		copy = copy_from(fd, max_of(soft_limit - room, STDERR_FILENO + 1));
	return copy;
}

static void note_number(struct own_fd *own, int fd)
{
	count_below_limit(own, fd, 1);
	if (fd >= FD_SETSIZE)
		store_relaxed(&long_table, true);
}

static void release_nothing(struct file *file UNUSED)
{
}

void own_adopt_in_place(struct own_fd *own, int fd)
{
	assert_holds(RANK_PROCESS);
	if (fd >= MAX_FDS)
		return;
	table_add(fd, &own->file, FILE_OWN, release_nothing);
	note_number(own, fd);
}

bool own_copy(struct own_fd *own, int fd)
{
	int copy = copy_high(fd);

	assert_holds(RANK_PROCESS);
	if (copy >= 0)
		own_adopt_in_place(own, copy);
	return copy >= 0;
}

bool own_adopt(struct own_fd *own, int fd)
{
	bool copied = own_copy(own, fd);

	assert_holds(RANK_PROCESS);
	sys(SYS_close, fd);
	return copied;
}

long own_dup_beyond_limit(int fd, int target, int flags)
{
	long result = sys(SYS_dup3, fd, target, flags);

	assert_holds(RANK_PROCESS);
	if (result == -EBADF && limit_raise()) {
		result = sys(SYS_dup3, fd, target, flags);
		limit_restore();
	}
	return result;
}

bool own_replace(struct own_fd *own, int fd)
{
	assert_holds(RANK_PROCESS);
	if (own_fd(own) >= 0 && own_dup_beyond_limit(fd, own_fd(own), O_CLOEXEC) >= 0)
		return !sys(SYS_close, fd);
	/* Take a new number: the program may have lowered its hard limit below the old one. */
	own_close(own);
	return own_adopt(own, fd);
}

int own_pin(struct own_fd *own)
{
	uint32_t refs = load_relaxed(&own->file.refs);
	int fd;

	do {
		if (!refs)
			return -1;
	} while (!atomic_compare_exchange_weak(&own->file.refs, &refs, refs + 1));
	fd = atomic_load(&own->file.fd);
	if (fd < 0)
		own_unpin(own);
	return fd;
}

long own_transfer(long number, struct own_fd *own, const void *buffer, size_t size)
{
	int fd = own_pin(own);
	long result;

	if (fd < 0)
		return -EBADF;
	result = sys(number, fd, buffer, size);
	own_unpin(own);
	return result;
}

/* Closes @fd, which own_pin() no longer returns, once no thread has it pinned. */
static void close_number(struct own_fd *own, int fd)
{
	const struct timespec nap = to_timespec(50);

	full_fence();
	while (atomic_load(&own->file.refs) > (own->file.fd_count > 0))
		sys(SYS_nanosleep, &nap, NULL);
	sys(SYS_close, fd);
	count_below_limit(own, fd, -1);
}

void own_close(struct own_fd *own)
{
	int fd = own_fd(own);

	assert_holds(RANK_PROCESS);
	if (fd < 0)
		return;
	file_put(table_set(fd, NULL));
	close_number(own, fd);
}

void own_lengthen_table(int fd)
{
	static struct own_fd copy;

	if (!own_has_lengthened_table() && own_has_room() && own_copy(&copy, fd))
		own_close(&copy);
}

bool own_has_room(void)
{
	assert_holds(RANK_PROCESS);
	own_heed_limit();
	return (lowest >= soft_limit && hard_limit > load_relaxed(&table_end)) ||
	       below_limit < soft_limit / OPTIONAL_ONE_IN;
}

void own_keep_reserve(int fd)
{
	assert_holds(RANK_PROCESS);
	if (in_vfork_child())
		return;
	if (has_spent_limit)
		limit_restore();
	has_spent_limit = false;
	own_heed_limit();
	if (hard_limit > max_of(soft_limit, load_relaxed(&table_end)) + MARGIN) {
		own_close(&reserve);
		return;
	}
	if (own_fd(&reserve) >= soft_limit)
		own_close(&reserve);
	if (own_fd(&reserve) < 0)
		own_copy(&reserve, fd);
}

void own_spend_reserve(void)
{
	long probe = sys(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	assert_holds(RANK_PROCESS);
	if (probe >= 0)
		sys(SYS_close, probe);
	else if (!in_vfork_child() && own_fd(&reserve) >= 0)
		own_close(&reserve);
	else if (!in_vfork_child() && !has_spent_limit)
		has_spent_limit = limit_raise();
}

void own_drop_reserve(void)
{
	own_close(&reserve);
}

static bool move_to(struct own_fd *own, int copy)
{
	struct file *stale;

	if (copy < 0)
		return false;
	stale = table_set(copy, &own->file);
	if (stale)
		file_put(stale);
	atomic_store(&own->file.fd, copy);
	note_number(own, copy);
	return true;
}

bool own_begin_move(int fd)
{
	assert_holds(RANK_PROCESS);
	return move_to(as_own(file_peek(fd, FILE_OWN)), copy_high(fd));
}

bool own_begin_retreat(int fd)
{
	bool moving = false, to_the_top;
	int goal;

	assert_holds(RANK_PROCESS);
	own_heed_limit();
	/* The kernel's table also grows by doubling, so this at most doubles its length. */
	while (lowest < soft_limit && lowest - MARGIN <= fd)
		lowest *= 2;
	count_below_limit(NULL, 0, 0);
	to_the_top = lowest >= soft_limit && soft_limit == hard_limit;
	if (to_the_top && own_would_crowd_out(fd))
		return false;
	goal = to_the_top ? soft_limit - 2 * below_limit : min_of(lowest, soft_limit);
	for_each_fd(number, file, FILE_OWN) {
		if (as_own(file)->movable && file->fd_count == 1 && number < goal)
			moving |= move_to(as_own(file), to_the_top ? copy_high(number)
								   : copy_out_of_reach(number));
	}
	return moving;
}

void own_finish_moves(void)
{
	assert_holds(RANK_PROCESS);
	for_each_fd(fd, file, FILE_OWN) {
		/* The file has another descriptor, so table_set() returns none. */
		if (fd != load_relaxed(&file->fd) && !table_set(fd, NULL))
			close_number(as_own(file), fd);
	}
}

bool own_would_crowd_out(int fd)
{
	assert_holds(RANK_PROCESS);
	return below_limit && fd >= soft_limit - below_limit - MARGIN;
}

bool own_has_lengthened_table(void)
{
	return load_relaxed(&long_table);
}
