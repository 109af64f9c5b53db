#include "../suite.h"

int watch(int set, int operation, int fd, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.fd = fd };

	return epoll_ctl(set, operation, fd, &event);
}

int watch_one(int fd, uint32_t events)
{
	int set = must(epoll_create1(0));

	assert_returns(watch(set, EPOLL_CTL_ADD, fd, events), 0);
	return set;
}

void check_event(struct site site, int set, int fd, uint32_t events)
{
	struct epoll_event got[4];

	check_returns(site, "epoll_wait", epoll_wait(set, got, COUNT(got), WAIT_LIMIT_MS), 1);
	if (got[0].data.fd != fd || got[0].events != events)
		fail_at(site, "got events %#x on descriptor %d, expected %#x on %d", got[0].events,
			got[0].data.fd, events, fd);
}

void check_no_event(struct site site, int set)
{
	struct epoll_event got;

	if (check_succeeds(site, "epoll_wait", epoll_wait(set, &got, 1, QUIET_MS)) != 0)
		fail_at(site, "got events %#x on descriptor %d, expected none", got.events,
			got.data.fd);
}
