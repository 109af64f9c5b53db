/*
 * A program that mistreats its pool file, for tests/e2e. It attaches to the acceld at
 * $ACCEL_SOCKET, takes a step for each line of its standard input, and says "done N" after each.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/abi/control.h"
#include "common/abi/pool_file.h"
#include "common/base/message.h"
#include "common/base/system.h"

#define LONGEST_LIFE_S 60
/* Sends segments back to this host: MIRROR in scripts/lab. */
#define MIRROR "198.18.0.3"
#define OWN_PORT 7998
#define CHUNKS 16u
#define POOL_SIZE ((off_t)CHUNKS * LARGE_CHUNK)

#define check(condition) ((condition) ? (void)0 : errx(EXIT_FAILURE, "not so: %s", #condition))
#define await(condition)     \
	while (!(condition)) \
	usleep(200)

static int control, doorbell, pool;
static struct arena *arena;
static uint32_t listener, sender_id, receiver_id;
static uint32_t held_tail;		   /* the receiver's last chunk if that is held, or 0 */
static uint8_t round_number, held[CHUNKS]; /* the byte that each held chunk is full of */

/* Returns the reply's id, or a negative errno. */
static int ask(struct control_message message, int fd, struct fd_list *received)
{
	check(message_send(control, &message, control_finish_request(&message),
			   &(struct fd_list){ fd >= 0, { fd } }, 0) > 0);
	check(message_receive(control, &message, sizeof(message), received, 0) > 0);
	return message.result ?: (int)message.id;
}

static int offer(int fd, uint32_t chunks)
{
	return ask((struct control_message){ .op = CONTROL_POOL, .id = chunks }, fd, NULL);
}

static int allocated(int fd)
{
	check(!fallocate(fd, 0, 0, POOL_SIZE));
	return fd;
}

static void attach(const char *path)
{
	struct address any = address_from_v4(0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_INET, SOCK_STREAM, 0), id;
	union socket_name name;
	struct fd_list fds;

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", path);
	control = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	check(!connect(control, (struct sockaddr *)&address, sizeof(address)));
	check(ask((struct control_message){ .op = CONTROL_ATTACH }, -1, &fds) > 0);
	arena = map_shared(fds.fds[0], sizeof(*arena));
	doorbell = fds.fds[1];
	check(arena && !bind(fd, &name.any, name_join(&name, AF_INET, &any, htons(OWN_PORT))));
	check(!listen(fd, SOMAXCONN));
	id = ask((struct control_message){ .op = CONTROL_LISTEN }, fd, NULL);
	check(id > 0);
	listener = (uint32_t)id;
	pool = allocated(memfd_create("pool", MFD_ALLOW_SEALING));
	arena->loans.begun = true;
}

static void connect_to_itself(void)
{
	struct control_message message = { .op = CONTROL_CONNECT };
	struct accept_queue *queue = &arena->accept_queues[arena->endpoints[listener].accept_queue];
	int id;

	message.open.address = address_from_v4(inet_addr(MIRROR));
	message.open.port = htons(OWN_PORT);
	id = ask(message, socket(AF_INET, SOCK_STREAM, 0), NULL);
	check(id > 0);
	sender_id = (uint32_t)id;
	await(queue->produced != queue->consumed);
	await(arena->endpoints[sender_id].status & STATUS_CONNECTED);
	receiver_id = queue->entries[queue->consumed++].endpoint;
	held_tail = 0;
}

/* Sends @length bytes of this round's value, and waits until they have arrived, or for a reset. */
static void send_bytes(uint32_t length)
{
	static uint32_t chunk = TX_POOL + SMALL_CHUNKS;
	struct endpoint *sender = &arena->endpoints[sender_id];

	memset(arena->store.bytes + chunk_offset(++chunk), round_number, length);
	chunk_describe(&arena->store, chunk, sender->tx.written);
	stream_restart(&sender->tx, chunk);
	sender->tx.written += length;
	mailbox_post(arena_mailbox(arena, sender_id), sender_id);
	eventfd_write(doorbell, 1);
	await(sender->tx_consumed == sender->tx.written ||
	      arena->endpoints[receiver_id].status & STATUS_ENDED);
}

/* Sends a large chunk of one value. Returns the chunk that received it, or 0 after a reset. */
static uint32_t transfer(void)
{
	struct endpoint *receiver = &arena->endpoints[receiver_id];
	/* A chain goes on after a held chunk. Otherwise a new one starts, with a small chunk. */
	uint32_t lead = held_tail ? 0 : SMALL_CHUNK, length = LARGE_CHUNK, cursor;

	round_number++;
	if (lead)
		send_bytes(lead);
	send_bytes(LARGE_CHUNK);
	if (receiver->status & STATUS_ENDED) {
		check(receiver->rx.written - receiver->rx_consumed <= lead);
		return 0;
	}
	cursor = held_tail ?: receiver->rx.first;
	receiver->rx_consumed += lead;
	check(stream_seek(&arena->store, &cursor, receiver->rx_consumed, &length));
	if (cursor >= FIRST_PERSISTENT) {
		check(!held[cursor - FIRST_PERSISTENT]);
		held[cursor - FIRST_PERSISTENT] = round_number;
		arena->loans.references[cursor - SMALL_CHUNKS]++;
		held_tail = cursor;
	}
	receiver->rx_consumed += LARGE_CHUNK;
	return cursor;
}

static void offer_unfit_files(void)
{
	int sparse = memfd_create("sparse", 0), on_disk = open(".", O_RDWR | O_TMPFILE, 0600),
	    ends[2];
	struct statfs system;
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", pool);
	check(!pipe(ends) && !ftruncate(sparse, POOL_SIZE) && !fstatfs(on_disk, &system));
	check(offer(socket(AF_INET, SOCK_STREAM, 0), CHUNKS) < 0);
	check(offer(ends[0], CHUNKS) < 0);
	check(offer(open("/dev/zero", O_RDWR), CHUNKS) == -EMEDIUMTYPE);
	/* Where the test itself runs on tmpfs, the file is left empty. */
	check(system.f_type == TMPFS_MAGIC ? offer(on_disk, CHUNKS) == -EINVAL
					   : offer(allocated(on_disk), CHUNKS) == -EMEDIUMTYPE);
	check(offer(open(path, O_RDONLY), CHUNKS) == -EACCES);
	check(offer(sparse, CHUNKS) == -EINVAL);
	check(offer(pool, 0) == -EINVAL);
	check(offer(pool, CHUNKS + 1) == -EINVAL);
	check(offer(pool, UINT32_MAX) < 0);
}

static void offer_in_vain(void)
{
	check(offer(pool, CHUNKS) == -EDQUOT);
}

static void offer_twice(void)
{
	check(!offer(pool, CHUNKS));
	check(offer(allocated(memfd_create("second", 0)), CHUNKS) == -EEXIST);
	await(arena->loans.persistent == CHUNKS);
	connect_to_itself();
}

/* This program has not mapped the pool file, so only the fast path can have written the bytes. */
static void receive_and_hold(void)
{
	static uint8_t bytes[LARGE_CHUNK];

	check(transfer() >= FIRST_PERSISTENT);
	for (uint32_t chunk = 0; chunk < CHUNKS; chunk++) {
		check(pread(pool, bytes, LARGE_CHUNK, (off_t)chunk * LARGE_CHUNK) == LARGE_CHUNK);
		check(bytes[0] == held[chunk] && !memcmp(bytes, bytes + 1, LARGE_CHUNK - 1));
	}
}

static void truncate_and_be_reset(void)
{
	check(!ftruncate(pool, 0));
	check(!transfer() && arena->endpoints[receiver_id].error == ECONNABORTED);
}

static void seal(void)
{
	check(!fcntl(pool, F_ADD_SEALS, F_SEAL_FUTURE_WRITE));
}

static void receive_elsewhere(void)
{
	uint32_t chunk;

	connect_to_itself();
	chunk = transfer();
	check(chunk && chunk < FIRST_PERSISTENT);
	check(arena->store.bytes[chunk_offset(chunk) + LARGE_CHUNK - 1] == round_number);
}

static const struct step {
	const char *line;
	void (*take)(void);
} steps[] = {
	{ "unfit\n", offer_unfit_files },
	{ "over\n", offer_in_vain },
	{ "offer\n", offer_twice },
	{ "receive\n", receive_and_hold },
	{ "truncate\n", truncate_and_be_reset },
	{ "seal\n", seal },
	{ "elsewhere\n", receive_elsewhere },
};

int main(int argc, char **argv)
{
	const char *path = getenv("ACCEL_SOCKET");
	char line[32];

	if (argc != 2 || !path || chdir(argv[1]))
		errx(2, "usage: ACCEL_SOCKET=PATH hostile-pool SCRATCH_DIRECTORY");
	alarm(LONGEST_LIFE_S);
	attach(path);
	for (unsigned done = 1; fgets(line, sizeof(line), stdin); done++) {
		const struct step *step = steps;

		while (step < steps + ARRAY_SIZE(steps) && strcmp(step->line, line) != 0)
			step++;
		if (step == steps + ARRAY_SIZE(steps))
			break;
		step->take();
		printf("done %u\n", done);
		fflush(stdout);
	}
	return EXIT_SUCCESS;
}
