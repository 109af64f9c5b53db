/* select(), by way of poll(). */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#include "shim/runtime/memory.h"
#include "shim/socket/wait/wait.h"

#define ON_STACK 32
#define SETS 3

static const short asked[SETS] = { POLLIN | POLLRDNORM | POLLRDBAND,
				   POLLOUT | POLLWRNORM | POLLWRBAND, POLLPRI };
static const short answers[SETS] = { POLLIN | POLLRDNORM | POLLRDBAND | POLLHUP | POLLERR,
				     POLLOUT | POLLWRNORM | POLLWRBAND | POLLERR, POLLPRI };

/* Not through FD_ISSET, since a set may be longer than FD_SETSIZE. */
static uint64_t *words_of(fd_set *set)
{
	return (uint64_t *)set;
}

/*
 * Returns a bit for each of the 64 descriptors from 64 * @word on that is below @count and in any
 * set.
 */
static uint64_t members(fd_set *sets[SETS], int word, int count)
{
	uint64_t bits = 0;

	for (int i = 0; i < SETS; i++)
		bits |= sets[i] ? words_of(sets[i])[word] : 0;
	return count - word * 64 < 64 ? bits & (bit_of((uint32_t)count) - 1) : bits;
}

#define for_each_member(fd, sets, count)                        \
	for (int word_ = 0, fd; word_ * 64 < (count); word_++)  \
		for_each_bit(bit_, members(sets, word_, count)) \
			if ((fd = word_ * 64 + (int)bit_) >= 0)

/* Cuts @count down to the size of the kernel's descriptor table. See select_reach(). */
static int within_kernels_table(int count)
{
	char status[512] = "", *line;
	long fd;

	if (count <= FD_SETSIZE || count <= load_relaxed(&table_end))
		return count;
	fd = sys(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return count;
	sys(SYS_read, fd, status, sizeof(status) - 1);
	sys(SYS_close, fd);
	line = strstr(status, "\nFDSize:");
	return line ? (int)min_of(strtol(line + strlen("\nFDSize:"), NULL, 10), count) : count;
}

/* Whether any of the numbers from @first up to @end is a descriptor of the program. */
static bool any_is_open(int first, int end)
{
	struct timespec no_wait = { 0, 0 };
	struct pollfd probes[ON_STACK];

	while (first < end) {
		nfds_t count = 0;

		for (; first < end && count < ARRAY_SIZE(probes); first++) {
			if (!file_peek(first, FILE_OWN))
				probes[count++] = (struct pollfd){ .fd = first };
		}
		sys(SYS_ppoll, probes, count, &no_wait);
		while (count--) {
			if (!(probes[count].revents & POLLNVAL))
				return true;
		}
	}
	return false;
}

int select_reach(int count)
{
	if (likely(count <= FD_SETSIZE) || !own_has_lengthened_table() ||
	    file_peek(count - 1, ~FILE_OWN) || any_is_open(count - 1, count))
		return count;
	/* The table doubles whenever a number does not fit. */
	for (count = within_kernels_table(count); count > FD_SETSIZE;) {
		int half = 1 << (31 - __builtin_clz((unsigned)count - 1));

		if (any_is_open(half, count))
			break;
		count = half;
	}
	return count;
}

static void fill_entries(struct pollfd *entry, fd_set *sets[SETS], int count)
{
	for_each_member(fd, sets, count) {
		*entry = (struct pollfd){ .fd = fd };
		for (int i = 0; i < SETS; i++) {
			if (sets[i] && words_of(sets[i])[fd / 64] & bit_of((uint32_t)fd))
				entry->events |= asked[i];
		}
		entry++;
	}
}

static int fill_sets(const struct pollfd *entries, nfds_t used, fd_set *sets[SETS], int count)
{
	int ready = 0;

	for (const struct pollfd *entry = entries; entry < entries + used; entry++) {
		if (entry->revents & POLLNVAL)
			return -EBADF;
	}
	for (int i = 0; i < SETS; i++) {
		if (!sets[i])
			continue;
		memset(sets[i], 0, (size_t)(count + 63) / 64 * sizeof(uint64_t));
		for (const struct pollfd *entry = entries; entry < entries + used; entry++) {
			if (entry->events & asked[i] && entry->revents & answers[i]) {
				words_of(sets[i])[entry->fd / 64] |= bit_of((uint32_t)entry->fd);
				ready++;
			}
		}
	}
	return ready;
}

int select_mixed(int count, fd_set *sets[SETS], struct timespec *timeout, const sigset_t *mask)
{
	struct pollfd on_stack[ON_STACK], *entries = on_stack;
	uint64_t deadline;
	void *scratch = NULL;
	bool ours = false;
	nfds_t used = 0;
	int result;

	for_each_member(fd, sets, min_of(count, load_relaxed(&table_end)))
		ours = ours || poll_concerns_us(fd);
	if (!ours || (timeout && !timespec_is_valid(timeout)))
		return USE_KERNEL;
	pthread_testcancel();
	count = within_kernels_table(count);
	for (int word = 0; word * 64 < count; word++)
		used += (nfds_t)__builtin_popcountll(members(sets, word, count));
	if (used > ON_STACK && !(entries = scratch = scratch_take(used * sizeof(*entries))))
		return -ENOMEM;
	fill_entries(entries, sets, count);

	deadline = deadline_after(clock_now(), timeout);
	call_enter();
	result = poll_until(entries, used, deadline, mask, true, scratch);
	if (result > 0)
		result = fill_sets(entries, used, sets, count);
	if (scratch)
		scratch_return(scratch);
	call_leave();
	if ((!result || result == -EINTR) && admit_signals(mask))
		result = -EINTR;
	if (!result)
		fill_sets(NULL, 0, sets, count);
	if (timeout && deadline != NEVER)
		*timeout = time_left(deadline, clock_now() + DEADLINE_SLACK);
	return result;
}
