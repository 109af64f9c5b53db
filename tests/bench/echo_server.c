/*
 * An echo server that stands for a program which moves data: it reads a whole message, copies it
 * from buffer to buffer, reads some of the last copy, and sends that back.
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "tests/bench/tool.h"

#define MOST_COPIES 64

struct connection {
	struct watched socket;
	size_t received, sent; /* of the present message */
	uint8_t *in, *out;     /* the same buffer where there are no copies */
};

static uint64_t size = 64, copies, touched_percent;
static const struct setting settings[] = {
	{ "--size", &size, 1, LARGEST_MESSAGE, "bytes in a message" },
	{ "--copies", &copies, 0, MOST_COPIES, "copies of each message before it goes back" },
	{ "--touch", &touched_percent, 0, 100, "percent of the last copy to read, from its start" },
	{ NULL },
};

static int epoll;
/*
 * Buffers for the intermediate copies. They are free again at once, so all connections share them.
 */
static uint8_t *stages[MOST_COPIES];
static volatile uint64_t sum_of_touched;

static void touch(const uint8_t *bytes, size_t length)
{
	const uint64_t *words = (const uint64_t *)bytes;
	uint64_t sum = 0;
	size_t i = 0;

	/* Four at a time, so that the cost is the memory's and not the loop's. */
	for (; i + 4 <= length / sizeof(*words); i += 4)
		sum += words[i] + words[i + 1] + words[i + 2] + words[i + 3];
	for (i *= sizeof(*words); i < length; i++)
		sum += bytes[i];
	sum_of_touched = sum;
}

static void process(struct connection *connection)
{
	const uint8_t *from = connection->in;

	for (uint64_t i = 1; i <= copies; i++)
		from = memcpy(i == copies ? connection->out : stages[i], from, size);
	touch(from, size * touched_percent / 100);
}

/* Takes the connection as far as it can go without waiting. Returns false once it has ended. */
static bool serve(struct connection *connection)
{
	int fd = connection->socket.fd;
	ssize_t moved;

	if (connection->received < size) {
		moved = read(fd, connection->in + connection->received,
			     size - connection->received);
		if (moved <= 0)
			return moved < 0 && errno == EAGAIN;
		connection->received += (size_t)moved;
		if (connection->received < size)
			return true;
		process(connection);
	}
	moved = send(fd, connection->out + connection->sent, size - connection->sent, MSG_NOSIGNAL);
	if (moved < 0 && errno != EAGAIN)
		return false;
	connection->sent += (size_t)max_of(moved, 0);
	if (connection->sent == size)
		connection->received = connection->sent = 0;
	watch(epoll, &connection->socket, connection->received ? EPOLLOUT : EPOLLIN);
	return true;
}

static void accept_all(int listener)
{
	int fd;

	while ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0) {
		struct connection *connection = new_buffer(sizeof(*connection));

		connection->socket.fd = fd;
		connection->in = new_buffer(size);
		connection->out = copies ? new_buffer(size) : connection->in;
		watch(epoll, &connection->socket, EPOLLIN);
	}
	if (errno != EAGAIN && errno != ECONNABORTED)
		must(fd, "accept4");
}

static void drop(struct connection *connection)
{
	close(connection->socket.fd);
	if (copies)
		free(connection->out);
	free(connection->in);
	free(connection);
}

static int listen_on(const struct addrinfo *address)
{
	int fd = new_socket(address, SOCK_NONBLOCK);

	must(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)), "SO_REUSEADDR");
	must(bind(fd, address->ai_addr, address->ai_addrlen), "bind");
	must(listen(fd, SOMAXCONN), "listen");
	return fd;
}

static int stop_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	must(sigprocmask(SIG_BLOCK, &signals, NULL), "sigprocmask");
	return must(signalfd(-1, &signals, 0), "signalfd");
}

int main(UNUSED int argc, char **argv)
{
	struct addrinfo *address = read_command_line(
		argv, "Echoes messages of one size, until SIGTERM or SIGINT.", settings);
	struct watched listener = { listen_on(address) }, stop = { stop_signals() };

	freeaddrinfo(address);
	allow_many_sockets();
	for (uint64_t i = 1; i < copies; i++)
		stages[i] = new_buffer(size);
	epoll = must(epoll_create1(0), "epoll_create1");
	watch(epoll, &listener, EPOLLIN);
	watch(epoll, &stop, EPOLLIN);
	puts("listening");
	fflush(stdout);
	for (;;) {
		struct epoll_event events[EVENTS_AT_ONCE];
		int count = epoll_wait(epoll, events, EVENTS_AT_ONCE, -1);

		if (count < 0 && errno != EINTR)
			must(count, "epoll_wait");
		for (int i = 0; i < count; i++) {
			void *ready = events[i].data.ptr;

			if (ready == &stop)
				return EXIT_SUCCESS;
			if (ready == &listener)
				accept_all(listener.fd);
			else if (!serve(ready))
				drop(ready);
		}
	}
}
