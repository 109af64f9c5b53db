/* Has the kernel read into extents, and makes the program's buffers views of them. */
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "shim/elide/index.h"
#include "shim/elide/lifecycle.h"
#include "shim/elide/meter.h"
#include "shim/elide/pieces.h"
#include "shim/elide/scrub.h"
#include "shim/elide/staging.h"
#include "shim/runtime/cleanup.h"
#include "shim/runtime/report.h"

/* A read that asks for more than ACCEL_ELIDE_MEMORY divided by this is not elided. */
#define CAP_DIVISOR 4
/* is_blocking() asks the kernel once in this many calls from one site. */
#define BLOCKING_CACHE_USES 16

/* Only files, sockets and pipes qualify: a device may read the buffer, or remember its address. */
static bool is_plain_file(struct input *input, int fd)
{
	struct stat status;

	if (fd < 0 || file_peek(fd, FILE_SOCKET | FILE_TRACKED))
		return true;
	if (sys(SYS_fstat, fd, &status))
		return false;
	input->is_regular = S_ISREG(status.st_mode);
	return input->is_regular || S_ISSOCK(status.st_mode) || S_ISFIFO(status.st_mode);
}

/*
 * A staging buffer to read into instead of @buffer. Its extent is NULL if the read is not to be
 * elided. *@fd becomes -1 once the file's type has been checked.
 */
static struct piece staging_for(struct input *input, int *fd, struct iovec buffer,
				const void *caller)
{
	uintptr_t address = (uintptr_t)buffer.iov_base;
	struct piece staging = { 0 };

	if (!elision_considers_input(address, buffer.iov_len))
		return staging;
	input->site = site_of(caller, SITE_INPUT);
	if (!site_is_on(input->site))
		return staging;
	policy_cost(input->site, COST_OF_STAGING);
	if (!is_plain_file(input, *fd) ||
	    !elision_accepts_input(input->site, address, buffer.iov_len))
		return staging;
	*fd = -1;
	if (buffer.iov_len <= settings.elide_memory / CAP_DIVISOR)
		staging = staging_take(address, buffer.iov_len, input->site);
	if (!staging.extent)
		count_refusal(REFUSED_memory);
	return staging;
}

/* Passes @length staged bytes to the program. Returns true if by views, and false if by a copy. */
static bool deliver(struct input *input, size_t segment, size_t length)
{
	struct piece piece = input->staging[segment];
	uintptr_t to = (uintptr_t)input->wanted[segment].iov_base;

	piece.length = length;
	if ((length >= settings.elide_threshold || pages_any(PAGE_ABSENT, to, to + length)) &&
	    pieces_place(to, length, &piece, 1, input->site) >= 0)
		return true;
	policy_cost(input->site, length);
	pieces_copy(to, &piece, 1);
	/* The extent does not count these bytes as used, so nothing would clear them later. */
	memset((uint8_t *)piece.bytes, 0, length);
	return false;
}

static void complete(struct input *input, size_t left)
{
	call_enter();
	for (size_t i = 0, length; i < input->count; i++, left -= length) {
		struct piece staging = input->staging[i];

		length = min_of(left, input->iov[i].iov_len);
		if (staging.extent)
			staging_return(staging, (uintptr_t)input->wanted[i].iov_base,
				       length && deliver(input, i, length) ? length : 0);
	}
	call_leave();
}

static void abandon(void *input)
{
	complete(input, 0);
}

/* Where buffers overlap, the order in which they are written would show. */
static bool overlap(const struct iovec *iov, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		struct range range = { (uintptr_t)iov[i].iov_base,
				       (uintptr_t)iov[i].iov_base + iov[i].iov_len };

		for (size_t j = 0; j < i; j++) {
			if (range_meets(range, (uintptr_t)iov[j].iov_base,
					(uintptr_t)iov[j].iov_base + iov[j].iov_len))
				return true;
		}
	}
	return false;
}

/* One call site keeps to blocking or to non-blocking descriptors, so the answer is cached. */
static bool is_blocking(int fd, const struct site *site)
{
	static _Thread_local struct answer {
		const struct site *site;
		uint8_t uses;
		bool is_blocking;
	} last;

	if (last.site != site || ++last.uses == BLOCKING_CACHE_USES)
		last = (struct answer){ site, 0, !(sys(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK) };
	return last.is_blocking;
}

/*
 * Whether to clear the staging buffers before the read. They may hold old messages, which would
 * otherwise stay in memory for as long as the read sleeps.
 */
static bool must_clear_staging(const struct input *input, int fd, int flags)
{
	int waiting = 0;

	if (input->is_regular || flags & MSG_DONTWAIT || !is_blocking(fd, input->site) ||
	    !scrub_may_clear_before_sleep())
		return false;
	return flags & MSG_WAITALL || sys(SYS_ioctl, fd, FIONREAD, &waiting) || !waiting;
}

bool input_begin(struct input *input, int fd, int flags, const struct iovec *iov, size_t count,
		 const void *caller)
{
	int unchecked = flags == ANY_FILE ? fd : -1;
	bool any = false;

	if (!iov || count > INPUT_SEGMENTS || !may_elide() || overlap(iov, count))
		return false;
	call_enter();
	input->count = count;
	input->is_regular = false;
	for (size_t i = 0; i < count; i++) {
		input->wanted[i] = input->iov[i] = iov[i];
		input->staging[i] = staging_for(input, &unchecked, iov[i], caller);
		if (input->staging[i].extent) {
			input->iov[i].iov_base = (void *)input->staging[i].bytes;
			any = true;
		}
	}
	if (any && must_clear_staging(input, fd, flags == ANY_FILE ? 0 : flags))
		scrub_before_sleep(input->staging, count);
	if (any)
		_pthread_cleanup_push(&input->cleanup, abandon, input);
	call_leave();
	return any;
}

ssize_t input_finish(struct input *input, ssize_t result)
{
	call_enter();
	_pthread_cleanup_pop(&input->cleanup, false);
	complete(input, (size_t)max_of(result, 0));
	meter_input((size_t)max_of(result, 0));
	call_leave();
	return result;
}

void input_watch(const struct iovec *iov, size_t length, const void *caller)
{
	struct site *site;

	meter_input(length);
	if (length < settings.elide_threshold)
		return;
	site = site_of(caller, SITE_INPUT);
	if (site_is_on(site))
		return;
	count_refusal(REFUSED_policy);
	for (size_t part; length; length -= part, iov++) {
		part = min_of(length, iov->iov_len);
		if (part >= settings.elide_threshold)
			policy_watch_input(site, (uintptr_t)iov->iov_base, part);
	}
}
