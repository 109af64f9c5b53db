#include "tests/bench/load.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "tests/bench/tool.h"

#define LEAD_IN_CONNECTIONS 2
#define SILENCE_SECONDS 10
#define SCRATCH_BYTES (256 * KIB)

struct connection {
	struct watched socket;
	struct exchange exchange;
	uint64_t sequence; /* how many requests it has begun, over all of its sockets */
	uint64_t due;	   /* when its request should have left; 0 if it is not timed */
};

struct traffic traffic;

static struct load_settings settings;
static const struct addrinfo *server;
static struct connection *connections;
static int epoll;
static uint8_t *scratch;

/* A ring of the idle connections, longest idle first, so that all are used in turn. */
static struct connection **idle;
static size_t idle_head, idle_tail;
static uint64_t begun;

static uint64_t in_flight(void)
{
	return begun - traffic.requests;
}

static void open_and_wait(struct connection *connection)
{
	int fd = new_socket(server, 0);

	must(connect(fd, server->ai_addr, server->ai_addrlen), "connect");
	must(fcntl(fd, F_SETFL, O_NONBLOCK), "fcntl");
	connection->socket.fd = fd;
	traffic.connections++;
	watch(epoll, &connection->socket, EPOLLIN);
}

/* The request is sent once the socket is writable. If the handshake fails, that send fails. */
static void start_opening(struct connection *connection)
{
	int fd = new_socket(server, SOCK_NONBLOCK);

	if (connect(fd, server->ai_addr, server->ai_addrlen) < 0 && errno != EINPROGRESS)
		err(EXIT_FAILURE, "connect");
	connection->socket = (struct watched){ .fd = fd };
	traffic.connections++;
	watch(epoll, &connection->socket, EPOLLOUT);
}

static void send_more(struct connection *connection)
{
	struct message *request = &connection->exchange.request;
	ssize_t sent = payloads_send(connection->socket.fd, request->parts + request->first,
				     request->count - request->first);

	if (sent >= 0 || errno != EAGAIN) {
		traffic.bytes_sent += must(sent, "send");
		message_skip(request, (size_t)sent);
	}
	watch(epoll, &connection->socket, request->left ? EPOLLOUT : EPOLLIN);
}

/* Returns whether the reply is complete. */
static bool receive_more(struct connection *connection)
{
	struct message *reply = &connection->exchange.reply;
	enum reply_use use = connection->exchange.use;
	const struct iovec *part = &reply->parts[reply->first];
	void *kept = use == RECYCLED ? payload_recycled_at(part) : NULL;
	/* Asking for a byte too many shows a server that says more than it should. */
	size_t wanted = use == RECYCLED ? part->iov_len : reply->left + 1;
	ssize_t got = kept ? recv(connection->socket.fd, kept, wanted, 0)
			   : recv(connection->socket.fd, scratch, min_of(wanted, SCRATCH_BYTES),
				  use == COUNTED ? MSG_TRUNC : 0);

	if (got < 0 && errno == EAGAIN)
		return false;
	if (!must(got, "recv"))
		errx(EXIT_FAILURE, "the server closed a connection");
	if ((size_t)got > reply->left)
		errx(EXIT_FAILURE, "the server sent more than the %zu bytes due", reply->length);
	traffic.bytes_received += (size_t)got;
	if (use != COUNTED && !kept)
		message_check(reply, scratch, (size_t)got);
	else
		message_skip(reply, (size_t)got);
	return !reply->left;
}

static size_t after(size_t place)
{
	return place + 1 < settings.connections ? place + 1 : 0;
}

static struct connection *next_idle(void)
{
	return idle[idle_head];
}

/* Sends the exchange that has been made for the next idle connection. */
static void launch(uint64_t due)
{
	struct connection *connection = next_idle();

	begun++;
	idle_head = after(idle_head);
	connection->due = due;
	if (connection->socket.fd < 0)
		start_opening(connection);
	else
		send_more(connection);
}

static void begin(enum purpose purpose, uint64_t due)
{
	struct connection *connection = next_idle();

	exchange_make(&connection->exchange, purpose, (size_t)(connection - connections),
		      connection->sequence++);
	launch(due);
}

static void finish(struct connection *connection, struct tally *tally)
{
	if (settings.reconnect && connection->sequence % settings.reconnect == 0) {
		must(close(connection->socket.fd), "close");
		connection->socket.fd = -1;
	}
	if (tally)
		tally->requests++;
	if (tally && connection->due)
		histogram_add(&tally->latencies, nanoseconds_now() - connection->due);
	traffic.replies_checked += connection->exchange.use == CHECKED;
	traffic.requests++;
	idle[idle_tail] = connection;
	idle_tail = after(idle_tail);
}

/* Serves the connections that become ready within @wait, which may be NEVER. */
static void serve(uint64_t wait, struct tally *tally)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	struct timespec timeout = { SILENCE_SECONDS };
	int count;

	if (wait != NEVER)
		timeout = (struct timespec){ wait / NANOSECONDS, wait % NANOSECONDS };
	count = epoll_pwait2(epoll, events, EVENTS_AT_ONCE, &timeout, NULL);
	if (count < 0 && errno == EINTR)
		return;
	if (!must(count, "epoll_pwait2") && wait == NEVER)
		errx(EXIT_FAILURE, "the server has been silent for %d s", SILENCE_SECONDS);
	for (int i = 0; i < count; i++) {
		struct connection *connection = events[i].data.ptr;

		if (connection->exchange.request.left)
			send_more(connection);
		else if (receive_more(connection))
			finish(connection, tally);
	}
}

static void drain(struct tally *tally)
{
	while (in_flight())
		serve(NEVER, tally);
}

/* Keeps one connection busy, before the load begins. */
static void lead_in(size_t index)
{
	uint64_t end = nanoseconds_now() + settings.lead_in_ms * MILLION;

	do {
		idle_head = idle_tail = index;
		exchange_make(&connections[index].exchange, FILL, index, 0);
		launch(0);
		drain(NULL);
	} while (nanoseconds_now() < end);
	idle_head = idle_tail = 0;
}

void load_connect(const struct load_settings *wanted, const struct addrinfo *address)
{
	settings = *wanted;
	server = address;
	if (!settings.in_flight || settings.in_flight > settings.connections)
		settings.in_flight = settings.connections;
	/* The usual slack of 50 us would count as latency in an open loop. */
	must(prctl(PR_SET_TIMERSLACK, 1), "prctl");
	signal(SIGPIPE, SIG_IGN);
	allow_many_sockets();
	epoll = must(epoll_create1(0), "epoll_create1");
	scratch = new_shared_buffer(SCRATCH_BYTES, -1);
	connections = new_buffer(settings.connections * sizeof(*connections));
	idle = new_buffer(settings.connections * sizeof(struct connection *));
	for (size_t i = 0; i < settings.connections; i++) {
		if (settings.reconnect)
			connections[i].socket.fd = -1;
		else
			open_and_wait(&connections[i]);
		idle[i] = &connections[i];
		if (i < LEAD_IN_CONNECTIONS && settings.lead_in_ms)
			lead_in(i);
	}
}

void load_recycle(void)
{
	while (exchange_make_recycling(&next_idle()->exchange)) {
		launch(0);
		drain(NULL);
	}
	payloads_use_recycled();
}

void load_sweep(enum purpose purpose)
{
	for (size_t i = 0; i < settings.connections; i++) {
		while (in_flight() == settings.in_flight)
			serve(NEVER, NULL);
		begin(purpose, 0);
	}
	drain(NULL);
}

/* The time to the next request of a Poisson process. */
static uint64_t gap(void)
{
	return (uint64_t)llround(-log(1 - drand48()) * NANOSECONDS / (double)settings.rate);
}

static void run_closed(uint64_t end, struct tally *tally)
{
	uint64_t untimed = 0;

	while (nanoseconds_now() < end) {
		while (in_flight() < settings.in_flight) {
			begin(LOAD, untimed ? 0 : nanoseconds_now());
			untimed = (untimed ?: settings.time_every) - 1;
		}
		serve(NEVER, tally);
	}
}

/* Latency counts from when a request was due, so a server that holds the client up is charged. */
static void run_open(uint64_t start, uint64_t end, struct tally *tally)
{
	uint64_t due = start + gap();

	for (uint64_t now; (now = nanoseconds_now()) < end;) {
		for (; due <= now && in_flight() < settings.in_flight; due += gap())
			begin(LOAD, due);
		now = nanoseconds_now();
		if (in_flight() == settings.in_flight)
			serve(NEVER, tally);
		else
			serve(max_of(min_of(due, end), now) - now, tally);
	}
	for (; due < end; due += gap())
		tally->unsent++;
}

void load_apply(uint64_t duration, struct tally *tally)
{
	uint64_t start = nanoseconds_now();

	if (settings.rate)
		run_open(start, start + duration, tally);
	else
		run_closed(start + duration, tally);
	drain(tally);
	tally->time += nanoseconds_now() - start;
}
