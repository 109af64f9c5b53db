#include "slowpath/util/loop.h"

#include <limits.h>
#include <sys/epoll.h>
#include <unistd.h>

static int epoll;
static struct epoll_event events[64];
static int event_count;

bool loop_init(void)
{
	epoll = epoll_create1(EPOLL_CLOEXEC);
	return epoll >= 0;
}

bool loop_add(struct watch *watch, int fd, void (*on_readable)(struct watch *watch))
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = watch };

	*watch = (struct watch){ .fd = fd, .on_readable = on_readable };
	return fd >= 0 && !epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event);
}

int loop_forget(struct watch *watch)
{
	int fd = watch->fd;

	epoll_ctl(epoll, EPOLL_CTL_DEL, fd, NULL);
	watch->fd = -1;
	return fd;
}

void loop_remove(struct watch *watch)
{
	close(loop_forget(watch));
}

void loop_pause(struct watch *watch, bool paused)
{
	struct epoll_event event = { .events = paused ? 0 : EPOLLIN, .data.ptr = watch };

	if (paused != watch->paused && !epoll_ctl(epoll, EPOLL_CTL_MOD, watch->fd, &event))
		watch->paused = paused;
}

void loop_wait(uint64_t timeout)
{
	/* Rounded up, which also gathers timers that are close together into one wake-up. */
	int milliseconds = (int)min_of(timeout / MILLISECOND + (timeout != 0), (uint64_t)INT_MAX);

	event_count = epoll_wait(epoll, events, ARRAY_SIZE(events), milliseconds);
}

void loop_dispatch(void)
{
	for (int i = 0; i < event_count; i++) {
		struct watch *watch = events[i].data.ptr;

		watch->on_readable(watch);
	}
}
