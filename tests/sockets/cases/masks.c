/* The poll mask in each state of a socket. poll(), select() and epoll must all tell the same. */
#include "../suite.h"

#include <sys/select.h>

static void assert_select_agrees(int fd, int mask)
{
	bool readable = mask & (POLLIN | POLLHUP | POLLERR);
	bool writable = mask & (POLLOUT | POLLERR);
	fd_set sets[3];

	for (size_t i = 0; i < COUNT(sets); i++) {
		FD_ZERO(&sets[i]);
		FD_SET(fd, &sets[i]);
	}
	assert_returns(select(fd + 1, &sets[0], &sets[1], &sets[2], &(struct timeval){ 0 }),
		       readable + writable);
	assert_int_equal(FD_ISSET(fd, &sets[0]), readable);
	assert_int_equal(FD_ISSET(fd, &sets[1]), writable);
	assert_false(FD_ISSET(fd, &sets[2]));
}

static void check_state(struct site site, int fd, int mask)
{
	/* Linux gives the epoll events the values of their poll namesakes. */
	int set = watch_one(fd, AT_END | WRITABLE | EPOLLPRI);

	check_mask(site, fd, mask);
	assert_select_agrees(fd, mask);
	if (mask)
		check_event(site, set, fd, mask);
	else
		check_no_event(site, set);
	must(close(set));
}

#define assert_state(fd, mask) check_state(HERE, (fd), (mask))

static void fresh(void)
{
	assert_state(tested_socket(0), WRITABLE | POLLHUP);
	assert_state(tested_bound().fd, WRITABLE | POLLHUP);
}

static void listening(void)
{
	struct listener listener = tested_listener(BACKLOG);

	assert_state(listener.fd, 0);
	peer_queue_on(listener);
	assert_state(listener.fd, READABLE);
	tested_accept(listener.fd);
	assert_state(listener.fd, 0);
}

static void listener_shut_down(void)
{
	int fd = tested_listener(BACKLOG).fd;

	must(shutdown(fd, SHUT_RD));
	assert_state(fd, WRITABLE | POLLHUP);
}

static void connecting(void)
{
	assert_state(tested_connect_start(peer_full_listener().address), 0);
}

static void refused(void)
{
	int fd = tested_connect_start(peer_bound().address);

	await_reset(fd);
	assert_state(fd, HUNG_UP | POLLERR);
	take_error(fd);
	assert_state(fd, HUNG_UP);
}

static void idle(void)
{
	assert_state(pair_open().fd, WRITABLE);
}

static void holding_data(void)
{
	int fd = pair_holding("ab").fd;

	assert_state(fd, READABLE | WRITABLE);
	expect_text(fd, "a");
	assert_state(fd, READABLE | WRITABLE);
	expect_text(fd, "b");
	assert_state(fd, WRITABLE);
}

static void full(void)
{
	int fd = pair_open().fd;
	size_t sent = 0;

	await((sent = stream_fill(fd, sent), poll_mask(fd) == 0));
}

static void full_then_shut_for_writing(void)
{
	int fd = pair_open().fd;

	stream_fill(fd, 0);
	must(shutdown(fd, SHUT_WR));
	assert_state(fd, WRITABLE);
}

static void fin_received(void)
{
	struct pair pair = pair_holding("last");

	peer_finishes(pair);
	assert_state(pair.fd, AT_END | WRITABLE);
	expect_text(pair.fd, "last");
	expect_end(pair.fd);
	assert_state(pair.fd, AT_END | WRITABLE);
}

static void shut_for_writing(void)
{
	struct pair pair = pair_open();

	must(shutdown(pair.fd, SHUT_WR));
	expect_end(pair.peer);
	assert_state(pair.fd, WRITABLE);
}

static void shut_for_reading(void)
{
	int fd = pair_open().fd;

	must(shutdown(fd, SHUT_RD));
	assert_state(fd, AT_END | WRITABLE);
}

static void shut_both_ways(void)
{
	int fd = pair_open().fd;

	must(shutdown(fd, SHUT_RDWR));
	assert_state(fd, HUNG_UP);
}

static void fin_sent_then_received(void)
{
	struct pair pair = pair_open();

	must(shutdown(pair.fd, SHUT_WR));
	expect_end(pair.peer);
	peer_finishes(pair);
	assert_state(pair.fd, HUNG_UP);
}

static void fin_received_then_sent(void)
{
	struct pair pair = pair_open();

	peer_finishes(pair);
	must(shutdown(pair.fd, SHUT_WR));
	assert_state(pair.fd, HUNG_UP);
}

static void reset(void)
{
	struct pair pair = pair_open();

	peer_resets(pair);
	assert_state(pair.fd, HUNG_UP | POLLERR);
	assert_fails(call_recv(pair.fd), ECONNRESET);
	assert_state(pair.fd, HUNG_UP);
}

static void reset_while_full(void)
{
	struct pair pair = pair_open();

	stream_fill(pair.fd, 0);
	peer_resets(pair);
	assert_state(pair.fd, HUNG_UP | POLLERR);
}

static const struct suite_case cases[] = {
	CASE(fresh),
	CASE(listening),
	CASE(listener_shut_down),
	CASE(connecting),
	CASE(refused),
	CASE(idle),
	CASE(holding_data),
	CASE(full),
	CASE(full_then_shut_for_writing),
	CASE(fin_received),
	CASE(shut_for_writing),
	CASE(shut_for_reading),
	CASE(shut_both_ways),
	CASE(fin_sent_then_received),
	CASE(fin_received_then_sent),
	CASE(reset),
	CASE(reset_while_full),
};

GROUP(masks, cases);
