/* Connections that have come and gone leave no work and no memory behind. */
#include "../suite.h"

#include <time.h>

static void churn(struct listener listener, int set, int count)
{
	for (int i = 0; i < count; i++) {
		int peer = peer_connect(listener.address);
		int fd = tested_accept(listener.fd);

		must(watch(set, EPOLL_CTL_ADD, fd, EPOLLIN));
		assert_talks(fd, peer);
		/* A reset, since TIME_WAIT would rightly hold memory. */
		abort_connection(peer);
		must(close(fd));
	}
}

static long processor_ms(void)
{
	return clock() / (CLOCKS_PER_SEC / 1000);
}

static void idle_waits_use_no_processor_after_churn(void)
{
	enum {
		IDLE_MS = 300
	};
	struct listener listener = tested_listener(BACKLOG);
	int set = watch_one(listener.fd, EPOLLIN);
	struct epoll_event event;

	churn(listener, set, 200);
	task_block(call_recv, pair_open().fd);
	task_block(call_poll_in, pair_open().fd);
	task_block(call_accept, listener.fd);
	long before = processor_ms();

	assert_returns(epoll_wait(set, &event, 1, IDLE_MS), 0);
	assert_in_range(processor_ms() - before, 0, IDLE_MS / 10);
}

static long resident_kib(void)
{
	char text[128] = "";
	int file = must(open("/proc/self/statm", O_RDONLY));

	must(read(file, text, sizeof(text) - 1));
	must(close(file));
	return strtol(strchr(text, ' '), NULL, 10) * (getpagesize() / 1024);
}

static void memory_is_flat_under_churn(void)
{
	struct listener listener = tested_listener(BACKLOG);
	int set = watch_one(listener.fd, EPOLLIN);

	churn(listener, set, 1000);
	long before = resident_kib();

	churn(listener, set, 3000);
	assert_in_range(resident_kib(), 1, before + 512);
}

static const struct suite_case cases[] = {
	CASE(idle_waits_use_no_processor_after_churn),
	CASE(memory_is_flat_under_churn),
};

GROUP(resources, cases);
