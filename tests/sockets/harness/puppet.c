#include "puppet.h"
#include "../suite.h"

#include <stdio.h>
#include <sys/param.h>
#include <sys/wait.h>

enum {
	ALL_EVENTS = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLPRI,
	FEW_BYTES = 5,
	SEND_BUFFER = 64 << 10,
	/* More than a ring, that send buffer and a new socket's receive buffer hold together. */
	FLOOD_PERIODS = 24
};

struct message {
	puppet_order *order;
	int argument;
};

/* These are set in a puppet's own process. */
static struct puppet *me;
static enum blocked_call blocked_call;
static bool had_unread;

#define answer(...) (void)snprintf(me->answer, sizeof(me->answer), __VA_ARGS__)

static const char *error_name(int error)
{
	return error ? strerrorname_np(error) : "0";
}

static void answer_result(long result)
{
	if (result < 0)
		answer("%s", error_name(errno));
	else
		answer("%ld", result);
}

static int open_end(struct listener listener, bool connects, bool raw)
{
	if (raw)
		return connects ? kernel_connect(listener.address) : kernel_accept(listener.fd);
	return connects ? tested_connect(listener.address) : tested_accept(listener.fd);
}

static void obey(int orders, int answers)
{
	struct message message;

	set_int_option(me->fd, IPPROTO_TCP, TCP_NODELAY, 1);
	do {
		assert_returns(write(answers, "", 1), 1);
		assert_returns(read(orders, &message, sizeof(message)), sizeof(message));
		me->answer[0] = '\0';
		message.order(me, message.argument);
	} while (true);
}

static void start(struct puppet *puppet, struct listener listener, bool connects, bool raw)
{
	int orders[2], answers[2];

	must(pipe(orders));
	must(pipe(answers));
	pid_t pid = must(fork());

	if (pid == 0) {
		me = puppet;
		me->fd = open_end(listener, connects, raw);
		obey(orders[0], answers[1]);
	}
	must(close(orders[0]));
	must(close(answers[1]));
	puppet->pid = pid;
	puppet->orders = orders[1];
	puppet->answers = answers[0];
}

static const char *hear(struct puppet *puppet)
{
	if (read(puppet->answers, &(char){ 0 }, 1) != 1)
		fail_at(HERE, "\na puppet has died");
	return puppet->answer;
}

void puppets_start(struct puppet puppets[2], bool raw)
{
	struct listener listener = raw ? kernel_listener() : tested_listener(BACKLOG);

	for (int i = 0; i < 2; i++) {
		puppets[i] = (struct puppet){ .other = &puppets[!i], .set = -1 };
		start(&puppets[i], listener, placement.tested_connects == !i, raw);
	}
	hear(&puppets[0]);
	hear(&puppets[1]);
	must(close(listener.fd));
}

static void tell(struct puppet *puppet, puppet_order *order, int argument)
{
	struct message message = { order, argument };

	assert_returns(write(puppet->orders, &message, sizeof(message)), sizeof(message));
}

const char *puppet_ask(struct puppet *puppet, puppet_order *order, int argument)
{
	tell(puppet, order, argument);
	return hear(puppet);
}

#define ORDER(name) void name(struct puppet *self, __attribute__((unused)) int argument)

static void bury(struct puppet *puppet, int expected_status)
{
	int status;

	must(waitpid(puppet->pid, &status, 0));
	assert_int_equal(status, expected_status);
	must(close(puppet->orders));
	must(close(puppet->answers));
	puppet->pid = 0;
	puppet->fd = -1;
	puppet->blocked = NULL;
}

void puppet_kill(struct puppet *puppet)
{
	must(kill(puppet->pid, SIGKILL));
	bury(puppet, SIGKILL);
}

static ORDER(order_exit)
{
	(void)self;
	exit(EXIT_SUCCESS);
}

void puppet_exit(struct puppet *puppet)
{
	tell(puppet, order_exit, 0);
	bury(puppet, 0);
}

static long receive(int fd, int flags)
{
	char bytes[STREAM_PERIOD];
	long count = recv(fd, bytes, sizeof(bytes), flags);

	if (count > 0) {
		stream_check(bytes, me->received, count);
		me->received += count;
	}
	return count;
}

/* Returns 0 at the end of the stream, or else an errno. */
static int read_what_is_there(void)
{
	long count;

	while ((count = receive(me->fd, MSG_DONTWAIT)) > 0)
		continue;
	return count ? errno : 0;
}

static bool has_read_all(void)
{
	return !me->other->still_floods && me->received == me->other->sent;
}

ORDER(order_read)
{
	size_t before = self->received;
	int end = EAGAIN;

	if (!self->other->floods) {
		end = read_what_is_there();
		answer("%zu bytes, then %s", self->received - before, error_name(end));
		return;
	}
	await(has_read_all() || (end = read_what_is_there()) != EAGAIN);
	if (has_read_all()) {
		/*
		 * A close that the flood has held up has taken place, and its FIN may be on its
		 * way.
		 */
		drain_loopback();
		end = end != EAGAIN ? end : read_what_is_there();
	}
	answer("%s", error_name(end));
}

ORDER(order_catch_up)
{
	while (self->received < self->other->sent) {
		await_events(self->fd, POLLIN);
		assert_true(receive(self->fd, 0) > 0);
	}
	read_nothing(self->fd);
}

ORDER(order_write)
{
	long count = send(self->fd, stream_at(self->sent), FEW_BYTES, MSG_DONTWAIT | MSG_NOSIGNAL);

	answer_result(count);
	self->sent += MAX(count, 0);
}

ORDER(order_await_reset)
{
	await_reset(self->fd);
}

ORDER(order_take_error)
{
	answer("%s", error_name(take_error(self->fd)));
}

ORDER(order_watch)
{
	if (self->set < 0)
		self->set = watch_one(self->fd, ALL_EVENTS);
}

ORDER(order_look)
{
	/* Room comes and goes while a flood is being sent. */
	int ignored = self->still_floods ? WRITABLE : 0;
	int mask = poll_mask(self->fd);
	int unread = unread_bytes(self->fd);
	struct epoll_event events[2] = { 0 };

	/* A thread that blocks in the set has it to itself. */
	if (blocked_call != BLOCKED_IN_EPOLL || !self->blocked) {
		order_watch(self, 0);
		must(epoll_wait(self->set, events, COUNT(events), 0));
	}
	answer("poll %#x, epoll %#x, FIONREAD %d", mask & ~ignored, events[0].events & ~ignored,
	       self->other->floods ? !!unread : unread);
}

ORDER(order_count_kernel_bytes)
{
	answer("%llu", (unsigned long long)kernel_received(self->fd));
}

ORDER(order_notice_end)
{
	if (tcp_info_of(self->fd).tcpi_state != TCP_ESTABLISHED)
		answer("ended");
}

ORDER(order_shutdown)
{
	answer_result(shutdown(self->fd, argument));
}

ORDER(order_close)
{
	if (argument >= 0)
		set_linger(self->fd, argument);
	answer_result(close(self->fd));
	self->fd = -1;
}

static long call_read(int fd)
{
	return receive(fd, had_unread ? MSG_WAITALL : 0);
}

/* Returns 2 if it has sent all, and 1 if a part. */
static long call_flood(int fd)
{
	struct iovec parts[FLOOD_PERIODS];

	for (size_t i = 0; i < COUNT(parts); i++)
		parts[i] = (struct iovec){ (void *)stream_at(me->sent), STREAM_PERIOD };
	long count = sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = COUNT(parts) },
			     MSG_NOSIGNAL);

	me->sent += MAX(count, 0);
	me->still_floods = false;
	return count > 0 ? 1 + (count == (long)FLOOD_PERIODS * STREAM_PERIOD) : count;
}

static int awaited_events(void)
{
	return POLLRDHUP | (had_unread ? 0 : POLLIN);
}

static long call_poll(int fd)
{
	struct pollfd entry = { .fd = fd, .events = (short)awaited_events() };

	return poll(&entry, 1, -1) == 1 ? entry.revents : -1;
}

static long call_epoll(int fd)
{
	struct epoll_event event;

	order_watch(me, 0);
	must(watch(me->set, EPOLL_CTL_MOD, fd, awaited_events()));
	return epoll_wait(me->set, &event, 1, -1) == 1 ? (long)event.events : -1;
}

ORDER(order_block)
{
	task_call *const calls[] = { [BLOCKED_IN_READ] = call_read,
				     [BLOCKED_IN_WRITE] = call_flood,
				     [BLOCKED_IN_POLL] = call_poll,
				     [BLOCKED_IN_EPOLL] = call_epoll };

	blocked_call = argument;
	had_unread = self->received < self->other->sent;
	if (blocked_call == BLOCKED_IN_WRITE) {
		set_int_option(self->fd, SOL_SOCKET, SO_SNDBUF, SEND_BUFFER);
		self->floods = self->still_floods = true;
	}
	self->blocked = task_block(calls[blocked_call], self->fd);
}

ORDER(order_rest)
{
	if (!task_comes_to_rest(self->blocked))
		return;
	answer_result(task_finish(self->blocked));
	self->blocked = NULL;
	if (blocked_call == BLOCKED_IN_EPOLL)
		must(watch(self->set, EPOLL_CTL_MOD, self->fd, ALL_EVENTS));
}
