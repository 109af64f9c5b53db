#include "pump.h"

#include <sys/param.h>

enum {
	MOST_PERIODS = 8 /* in one call */
};

struct progress {
	struct bundle *bundle;
	size_t piece;
	size_t left[LINKS][2];
	char *buffer;
};

bool pump_can_split(const struct bundle *bundle)
{
	return bundle->style <= BY_POLL;
}

static void set_events(struct bundle *bundle, int operation, int link, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.u32 = link };

	must(epoll_ctl(bundle->set, operation, bundle->links[link].fd, &event));
}

void pump_prepare(struct bundle *bundle)
{
	bundle->set = pump_can_split(bundle) ? -1 : must(epoll_create1(0));
	for (int i = 0; i < LINKS; i++) {
		set_int_option(bundle->links[i].fd, IPPROTO_TCP, TCP_NODELAY, 1);
		set_nonblocking(bundle->links[i].fd, bundle->style != BLOCKING);
		if (bundle->set >= 0)
			set_events(bundle, EPOLL_CTL_ADD, i,
				   bundle->style == BY_EDGE ? EPOLLIN | EPOLLOUT | EPOLLET : 0);
	}
}

static long send_stream(int fd, size_t offset, size_t length)
{
	struct iovec parts[MOST_PERIODS];
	int count = 0;

	if (length <= STREAM_PERIOD)
		return write(fd, stream_at(offset), length);
	for (; length && count < MOST_PERIODS; length -= parts[count++].iov_len)
		parts[count] =
			(struct iovec){ (void *)stream_at(offset), MIN(length, STREAM_PERIOD) };
	return writev(fd, parts, count);
}

/* Makes one call. Returns false if there is nothing left to move, or if it would block. */
static bool move_once(struct progress *progress, int index, enum direction direction)
{
	struct link *link = &progress->bundle->links[index];
	size_t *left = &progress->left[index][direction];
	size_t offset = link->moved[direction], length = MIN(*left, progress->piece);

	if (!length)
		return false;
	long count = direction == OUT ? send_stream(link->fd, offset, length)
				      : read(link->fd, progress->buffer, length);

	if (count < 0 && errno == EAGAIN && progress->bundle->style != BLOCKING)
		return false;
	if (must(count) == 0)
		fail_at(HERE, "the stream ended at %zu bytes", offset);
	if (direction == IN)
		stream_check(progress->buffer, offset, count);
	link->moved[direction] += count;
	*left -= count;
	return true;
}

static void move_all(struct progress *progress, int index)
{
	while (move_once(progress, index, OUT))
		continue;
	while (move_once(progress, index, IN))
		continue;
}

static void move_as_told(struct progress *progress, int index, uint32_t events)
{
	if (events & (POLLERR | POLLHUP))
		fail_at(HERE, "a connection has the events %#x", events);
	if (events & POLLOUT)
		move_once(progress, index, OUT);
	if (events & POLLIN)
		move_once(progress, index, IN);
}

static short wanted(const struct progress *progress, int index)
{
	return (short)((progress->left[index][IN] ? POLLIN : 0) |
		       (progress->left[index][OUT] ? POLLOUT : 0));
}

static bool is_done(const struct progress *progress)
{
	for (int i = 0; i < LINKS; i++)
		if (wanted(progress, i))
			return false;
	return true;
}

static void serve_by_poll(struct progress *progress)
{
	struct pollfd entries[LINKS];

	for (int i = 0; i < LINKS; i++)
		entries[i] =
			(struct pollfd){ progress->bundle->links[i].fd, wanted(progress, i), 0 };
	assert_true(must(poll(entries, LINKS, -1)) > 0);
	for (int i = 0; i < LINKS; i++)
		move_as_told(progress, i, entries[i].revents);
}

static void arm(struct progress *progress, int index)
{
	uint32_t once = progress->bundle->style == BY_ONE_SHOT ? EPOLLONESHOT : 0;

	set_events(progress->bundle, EPOLL_CTL_MOD, index, wanted(progress, index) | once);
}

static void serve_by_epoll(struct progress *progress)
{
	enum style style = progress->bundle->style;
	struct epoll_event events[LINKS];
	int count = epoll_wait(progress->bundle->set, events, LINKS, -1);

	/* While another thread's fork() blocks signals, even an ignored SIGCHLD is queued. */
	if (count < 0 && errno == EINTR)
		return;
	assert_true(must(count) > 0);
	for (int i = 0; i < count; i++) {
		int index = (int)events[i].data.u32;
		short before = wanted(progress, index);

		if (style == BY_EDGE) {
			move_all(progress, index);
			continue;
		}
		move_as_told(progress, index, events[i].events);
		if (style == BY_ONE_SHOT || wanted(progress, index) != before)
			arm(progress, index);
	}
}

void pump(struct bundle *bundle, struct job job)
{
	struct progress progress = { .bundle = bundle,
				     .piece = job.piece,
				     .buffer = malloc(job.piece) };

	assert_non_null(progress.buffer);
	for (int i = 0; i < LINKS; i++) {
		memcpy(progress.left[i], job.bytes, sizeof(job.bytes));
		/* An earlier job may have used up the edge for bytes that it did not want. */
		if (bundle->style == BLOCKING || bundle->style == BY_EDGE)
			move_all(&progress, i);
		else if (bundle->style != BY_POLL)
			arm(&progress, i);
	}
	while (!is_done(&progress))
		(bundle->style == BY_POLL ? serve_by_poll : serve_by_epoll)(&progress);
	free(progress.buffer);
}
