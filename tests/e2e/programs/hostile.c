/*
 * A program that misbehaves towards the acceld at $ACCEL_SOCKET, for tests/e2e. It repeats one
 * misdeed, says "under way" after the first full round, and ends when its standard input has a
 * line.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/abi/arena.h"
#include "common/abi/control.h"
#include "common/base/message.h"
#include "common/base/system.h"

#define LONGEST_LIFE_S 120
#define NOBODY 65534
/* Sends segments back to this host: MIRROR in scripts/lab. */
#define MIRROR "198.18.0.3"
#define OWN_PORT 7999
#define OWN_CONNECTIONS 16
/* How many entries of each large table in the arena get noise. All of them would take gigabytes. */
#define ENTRIES 64
/* More descriptors than the test allows acceld to open. */
#define MOST_HELD 600
#define MESSAGES 200

static struct sockaddr_un daemon_address = { .sun_family = AF_UNIX };
static uint64_t seed = 1;
static int held[MOST_HELD];
static unsigned held_count;

static uint64_t noise(void)
{
	seed ^= seed << 13;
	seed ^= seed >> 7;
	return seed ^= seed << 17;
}

static void fill(void *memory, size_t size)
{
	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word = noise();

		memcpy((char *)memory + at, &word, min_of(sizeof(word), size - at));
	}
}

static int dial(void)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

	if (connect(fd, (struct sockaddr *)&daemon_address, sizeof(daemon_address)))
		err(EXIT_FAILURE, "%s", daemon_address.sun_path);
	return fd;
}

static bool tell(int control, struct control_message *message, struct fd_list fds)
{
	return message_send(control, message, control_finish_request(message), &fds, 0) > 0;
}

/* Returns the reply's id, or -1. */
static int ask(int control, struct control_message message, int fd, struct fd_list *received)
{
	if (received)
		received->count = 0;
	if (!tell(control, &message, (struct fd_list){ fd >= 0, { fd } }) ||
	    message_receive(control, &message, sizeof(message), received, 0) <= 0 || message.result)
		return -1;
	return (int)message.id;
}

static int attach(struct fd_list *kept)
{
	struct fd_list received;
	int control = dial();

	ask(control, (struct control_message){ .op = CONTROL_ATTACH }, -1, kept ?: &received);
	if (!kept)
		fd_list_close(&received);
	return control;
}

/* Keeps @fd open. Past MOST_HELD descriptors, it closes the oldest. */
static void hold(int fd)
{
	if (held_count >= MOST_HELD)
		close(held[held_count % MOST_HELD]);
	held[held_count++ % MOST_HELD] = fd;
}

static void scribble(struct arena *arena)
{
	fill(&arena->daemon_generation,
	     offsetof(struct arena, to_fast[1]) - offsetof(struct arena, daemon_generation));
	fill(&arena->to_slow,
	     offsetof(struct arena, endpoints[ENTRIES]) - offsetof(struct arena, to_slow));
	fill(arena->more_watchers, ENTRIES * sizeof(arena->more_watchers[0]));
	fill(arena->ready_sets, ENTRIES * sizeof(arena->ready_sets[0]));
	fill(arena->holders, ENTRIES * sizeof(arena->holders[0]));
	fill(arena->accept_queues, ENTRIES * sizeof(arena->accept_queues[0]));
	fill(arena->store.chunks, sizeof(arena->store.chunks));
}

/* The daemons soon reset connections in a corrupt arena, so each round starts a new arena. */
static void fill_arena_with_noise(void)
{
	const struct address any = address_from_v4(0);
	struct control_message connect = { .op = CONTROL_CONNECT };
	int listener = socket(AF_INET, SOCK_STREAM, 0), control;
	union socket_name name;
	struct arena *arena;
	struct fd_list fds;

	connect.open.address = address_from_v4(inet_addr(MIRROR));
	connect.open.port = htons(OWN_PORT);
	control = attach(&fds);
	arena = fds.count == 2 ? map_shared(fds.fds[0], sizeof(*arena)) : NULL;
	if (!arena ||
	    bind(listener, &name.any, name_join(&name, AF_INET, &any, connect.open.port)) ||
	    listen(listener, SOMAXCONN) ||
	    ask(control, (struct control_message){ .op = CONTROL_LISTEN }, listener, NULL) < 0)
		errx(EXIT_FAILURE, "cannot listen under accel");
	for (int pass = 0; pass < 4; pass++) {
		for (int i = 0; i < OWN_CONNECTIONS / 4; i++) {
			int fd = socket(AF_INET, SOCK_STREAM, 0);

			ask(control, connect, fd, NULL);
			close(fd);
		}
		scribble(arena);
		eventfd_write(fds.fds[1], 1);
		if (ask(control, (struct control_message){ .op = CONTROL_SYNC }, -1, NULL) < 0)
			errx(EXIT_FAILURE, "acceld has hung up");
	}
	munmap(arena, sizeof(*arena));
	fd_list_close(&fds);
	close(listener);
	close(control);
}

static void keep_mailboxes_full(void)
{
	static struct arena *arena;
	static struct fd_list fds;
	static int control;

	if (!arena) {
		control = attach(&fds);
		arena = fds.count == 2 ? map_shared(fds.fds[0], sizeof(*arena)) : NULL;
	}
	if (!arena)
		errx(EXIT_FAILURE, "cannot attach");
	memset(&arena->to_fast[0], 0xff, sizeof(arena->to_fast[0]));
	memset(&arena->to_slow.endpoints, 0xff, sizeof(arena->to_slow.endpoints));
	eventfd_write(fds.fds[1], 1);
	tell(control, &(struct control_message){ .op = CONTROL_WAKE }, (struct fd_list){ 0 });
}

/* Sends messages and reads no reply. Keeps the connection open after acceld has hung up. */
static void send_many(uint32_t op, struct fd_list fds)
{
	struct control_message message;
	int control = attach(NULL);

	for (int sent = 0; sent < MESSAGES; sent++) {
		fill(&message, sizeof(message));
		message.op = op ?: 1 + noise() % CONTROL_HELLO;
		message.id %= ENTRIES;
		if (!tell(control, &message, fds))
			break;
	}
	hold(control);
}

static void flood_with_messages(void)
{
	send_many(0, (struct fd_list){ 0 });
	send_many(CONTROL_WAKE, (struct fd_list){ 0 });
}

static void flood_with_descriptors(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	send_many(CONTROL_WAKE, (struct fd_list){ 3, { fd, fd, STDIN_FILENO } });
	send_many(CONTROL_CONNECT, (struct fd_list){ 1, { fd } });
	close(fd);
}

static void never_read_replies(void)
{
	send_many(CONTROL_STATS, (struct fd_list){ 0 });
	send_many(CONTROL_DOORBELL, (struct fd_list){ 0 });
}

static void flood_with_connections(void)
{
	for (int i = 0; i < MOST_HELD; i++)
		hold(dial());
}

static void flood_with_attaches(void)
{
	for (int i = 0; i < MOST_HELD; i++)
		hold(attach(NULL));
}

static void hoard(uint32_t op)
{
	static int control;
	struct fd_list fds;

	control = control ?: attach(NULL);
	for (uint32_t id = 0; id < MOST_HELD; id++) {
		if (ask(control, (struct control_message){ .op = op, .id = id }, -1, &fds) >= 0 &&
		    fds.count)
			hold(fds.fds[0]);
	}
}

static void flood_with_forks(void)
{
	hoard(CONTROL_FORK);
}

static void hoard_doorbells(void)
{
	hoard(CONTROL_DOORBELL);
}

static const struct misdeed {
	const char *name;
	void (*commit)(void);
} misdeeds[] = {
	{ "noise", fill_arena_with_noise },  { "mailboxes", keep_mailboxes_full },
	{ "messages", flood_with_messages }, { "descriptors", flood_with_descriptors },
	{ "deaf", never_read_replies },	     { "connections", flood_with_connections },
	{ "attaches", flood_with_attaches }, { "forks", flood_with_forks },
	{ "doorbells", hoard_doorbells },
};

int main(int argc, char **argv)
{
	const char *path = getenv("ACCEL_SOCKET");
	struct pollfd input = { STDIN_FILENO, POLLIN };
	const struct misdeed *misdeed = NULL;

	for (size_t i = 0; argc == 3 && i < ARRAY_SIZE(misdeeds); i++) {
		if (!strcmp(argv[1], misdeeds[i].name))
			misdeed = &misdeeds[i];
	}
	if (!misdeed || !path)
		errx(2, "usage: ACCEL_SOCKET=PATH hostile MISDEED USER_ID");
	snprintf(daemon_address.sun_path, sizeof(daemon_address.sun_path), "%s", path);
	if (setgid(NOBODY) || setuid((uid_t)strtoul(argv[2], NULL, 10)))
		err(EXIT_FAILURE, "cannot become user %s", argv[2]);
	alarm(LONGEST_LIFE_S);
	misdeed->commit();
	puts("under way");
	fflush(stdout);
	while (!poll(&input, 1, 0))
		misdeed->commit();
	return EXIT_SUCCESS;
}
