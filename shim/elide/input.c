/* Has the kernel read into extents, and makes the program's buffers views of them. */
#include <sys/stat.h>

#include "shim/elide/cleanup.h"
#include "shim/elide/index.h"
#include "shim/elide/machinery.h"
#include "shim/elide/pieces.h"
#include "shim/runtime/report.h"

/* A read that asks for more than this share of the cap is left alone. */
#define SHARE_OF_CAP 4

/* A device may read the buffer, or remember its address. */
static bool is_plain_file(int fd)
{
	struct stat status;

	return fd < 0 ||
	       (!sys(SYS_fstat, fd, &status) &&
		(S_ISSOCK(status.st_mode) || S_ISREG(status.st_mode) || S_ISFIFO(status.st_mode)));
}

static void release(void *argument)
{
	struct input *input = argument;
	struct piece pieces[INPUT_SEGMENTS];

	for (size_t i = 0; i < input->count; i++)
		pieces[i].extent = input->extents[i];
	call_enter();
	pieces_release(pieces, input->count);
	call_leave();
}

static struct extent *extent_for(struct input *input, int *fd, struct iovec *iov,
				 const void *caller)
{
	uintptr_t address = (uintptr_t)iov->iov_base;
	/* O_DIRECT cares for the alignment. */
	size_t offset = address % PAGE_BYTES;
	struct extent *extent = NULL;

	if (!machinery_minds_input(address, iov->iov_len))
		return NULL;
	input->site = site_of(caller, SITE_INPUT);
	if (!site_is_on(input->site))
		return NULL;
	policy_cost(input->site, COST_OF_CALL);
	if (!is_plain_file(*fd) || !machinery_takes_input(input->site, address, iov->iov_len))
		return NULL;
	*fd = -1;
	if (iov->iov_len <= settings.elide_memory / SHARE_OF_CAP)
		extent = extent_create(offset + iov->iov_len, true, input->site);
	if (extent)
		iov->iov_base = extent->bytes + offset;
	else
		count_refusal(REFUSED_memory);
	return extent;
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

bool input_begin(struct input *input, int fd, const struct iovec *iov, size_t count,
		 const void *caller)
{
	bool any = false;

	if (!iov || count > INPUT_SEGMENTS || !may_elide() || overlap(iov, count))
		return false;
	call_enter();
	input->count = count;
	for (size_t i = 0; i < count; i++) {
		input->wanted[i] = input->iov[i] = iov[i];
		input->extents[i] = extent_for(input, &fd, &input->iov[i], caller);
		any |= !!input->extents[i];
	}
	if (any)
		_pthread_cleanup_push(&input->cleanup, release, input);
	call_leave();
	return any;
}

static void deliver(struct input *input, size_t segment, size_t length)
{
	struct piece piece = { input->iov[segment].iov_base, length, input->extents[segment] };
	uintptr_t to = (uintptr_t)input->wanted[segment].iov_base;

	if (length >= settings.elide_threshold || pages_any(PAGE_ABSENT, to, to + length)) {
		extent_settle(piece.extent, to % PAGE_BYTES + length);
		if (pieces_place(to, length, &piece, 1, input->site) >= 0)
			return;
	}
	policy_cost(input->site, length);
	pieces_copy(to, &piece, 1);
}

ssize_t input_finish(struct input *input, ssize_t result)
{
	size_t left = (size_t)max_of(result, 0);

	call_enter();
	for (size_t i = 0; i < input->count && left; i++) {
		size_t length = min_of(left, input->iov[i].iov_len);

		if (input->extents[i] && length)
			deliver(input, i, length);
		left -= length;
	}
	_pthread_cleanup_pop(&input->cleanup, true);
	call_leave();
	return result;
}

void input_watch(const struct iovec *iov, size_t length, const void *caller)
{
	struct site *site = site_of(caller, SITE_INPUT);

	if (site_is_on(site))
		return;
	count_refusal(REFUSED_policy);
	for (size_t part; length; length -= part, iov++) {
		part = min_of(length, iov->iov_len);
		if (part >= settings.elide_threshold)
			policy_watch_input(site, (uintptr_t)iov->iov_base, part);
	}
}
