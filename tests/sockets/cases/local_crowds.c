/*
 * An echo server with many busy connections, which the shim treats as a crowded reader: one write
 * to the kernel wakes it for all its rings. The client pauses now and then, so that the server
 * falls asleep in that state. No request may then be left lying.
 */
#include "../suite.h"

#include <pthread.h>

enum {
	CONNECTIONS = 24,
	MOST_THREADS = 3,
	LONGEST_REQUEST = 300,
	FEWEST_ROUNDS = 50,
	LEAST_MS = 300,
	/*
	 * With ACCEL_TAKEOVER=eager, the writer's keeper makes up for a lost wake-up after a
	 * second.
	 */
	STALL_MS = 700
};

static struct server {
	uint32_t events; /* for epoll, or 0 for poll() */
	int threads;
	bool shares_set; /* Otherwise each thread has its own part of the connections. */
} server;

static struct listener listener;
static _Atomic pid_t *thread_ids;

static struct connection {
	int fd;
	pthread_mutex_t lock;  /* in the server */
	size_t sent, received; /* in the client */
} connections[CONNECTIONS];

static void echo(struct connection *connection)
{
	char bytes[LONGEST_REQUEST];
	long count;

	pthread_mutex_lock(&connection->lock);
	/* A short read has emptied the socket, so even an edge-triggered server may stop there. */
	count = recv(connection->fd, bytes, sizeof(bytes), MSG_DONTWAIT);
	if (count >= 0 || errno != EAGAIN)
		assert_returns(write(connection->fd, bytes, must(count)), count);
	pthread_mutex_unlock(&connection->lock);
}

static void arm(int set, int operation, int index)
{
	struct epoll_event event = { .events = server.events, .data.u32 = index };

	must(epoll_ctl(set, operation, connections[index].fd, &event));
}

static void serve_by_epoll(int set)
{
	struct epoll_event events[CONNECTIONS / 2];

	for (int i = must(epoll_wait(set, events, COUNT(events), -1)); i--;) {
		echo(&connections[events[i].data.u32]);
		if (server.events & EPOLLONESHOT)
			arm(set, EPOLL_CTL_MOD, (int)events[i].data.u32);
	}
}

static void serve_by_poll(int thread)
{
	struct pollfd entries[CONNECTIONS];

	for (int i = 0; i < CONNECTIONS; i++)
		entries[i] = (struct pollfd){ i % server.threads == thread ? connections[i].fd : -1,
					      POLLIN, 0 };
	must(poll(entries, CONNECTIONS, -1));
	for (int i = 0; i < CONNECTIONS; i++)
		if (entries[i].revents)
			echo(&connections[i]);
}

static int sets[MOST_THREADS];

static long call_serve(int thread)
{
	thread_ids[thread] = gettid();
	for (;;) {
		if (server.events)
			serve_by_epoll(sets[thread]);
		else
			serve_by_poll(thread);
	}
	return 0;
}

static void run_server(int unused)
{
	(void)unused;
	for (int i = 0; i < server.threads; i++)
		sets[i] = i && server.shares_set ? sets[0] : must(epoll_create1(0));
	for (int i = 0; i < CONNECTIONS; i++) {
		connections[i].fd = tested_accept(listener.fd);
		set_int_option(connections[i].fd, IPPROTO_TCP, TCP_NODELAY, 1);
		if (server.events)
			arm(sets[i % server.threads], EPOLL_CTL_ADD, i);
	}
	for (int i = 1; i < server.threads; i++)
		task_start(call_serve, i);
	call_serve(0);
}

static bool server_sleeps(void)
{
	for (int i = 0; i < server.threads; i++)
		if (!is_asleep(thread_ids[i]))
			return false;
	return true;
}

/* A server that the machine holds up is runnable, and not asleep. */
static void await_reply(int fd)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };

	for (int sightings = 0; must(poll(&entry, 1, STALL_MS / 10)) == 0;) {
		sightings = server_sleeps() ? sightings + 1 : 0;
		if (sightings == 10 * slowness())
			fail_at(HERE, "the server sleeps, and has not answered");
	}
}

static void play_round(int share)
{
	for (struct connection *at = connections; at < connections + CONNECTIONS; at++) {
		size_t length = random() % share ? 0 : 1 + random() % (LONGEST_REQUEST - 1);

		stream_send(at->fd, at->sent, length);
		at->sent += length;
	}
	for (struct connection *at = connections; at < connections + CONNECTIONS; at++) {
		if (at->received < at->sent)
			await_reply(at->fd);
		stream_expect(at->fd, at->received, at->sent - at->received);
		at->received = at->sent;
	}
}

static void check(uint32_t events, int threads, bool shares_set)
{
	server = (struct server){ events, threads, shares_set };
	thread_ids = shared_memory(MOST_THREADS * sizeof(*thread_ids));
	listener = tested_listener(BACKLOG);
	pid_t child = child_start(run_server, 0);

	for (int i = 0; i < CONNECTIONS; i++) {
		connections[i].fd = tested_connect(listener.address);
		set_int_option(connections[i].fd, IPPROTO_TCP, TCP_NODELAY, 1);
	}
	srandom(events + threads);
	int64_t start = now_ms();

	for (int round = 0; round < FEWEST_ROUNDS || now_ms() - start < LEAST_MS; round++) {
		play_round(round % 4 ? 1 : 6);
		if (random() % 4 == 0)
			usleep(random() % 500);
	}
	child_kill(child);
}

/* clang-format off */
#define FOR_EACH_SERVER(X) \
	X(by_poll, 0, 1, false) X(by_poll_in_two_threads, 0, 2, false) \
	X(by_level, EPOLLIN, 1, false) X(by_edge, EPOLLIN | EPOLLET, 1, false) \
	X(by_one_shot, EPOLLIN | EPOLLONESHOT, 1, false) X(two_sets, EPOLLIN, 2, false) \
	X(threads_share_levels, EPOLLIN, 3, true) X(threads_share_edges, EPOLLIN | EPOLLET, 3, true) \
	X(threads_share_one_shots, EPOLLIN | EPOLLONESHOT, 3, true)
#define DEFINE_CASE(name, ...) static void name(void) { check(__VA_ARGS__); }
#define LIST_CASE(name, ...) CASE(name),

FOR_EACH_SERVER(DEFINE_CASE)

static const struct suite_case cases[] = { FOR_EACH_SERVER(LIST_CASE) };
/* clang-format on */

GROUP(local_crowds, cases);
