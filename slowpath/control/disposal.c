#include "slowpath/control/disposal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/sysfs.h"
#include "slowpath/util/closer.h"
#include "slowpath/util/linger.h"
#include "slowpath/util/sockets.h"

/* The most closers that run at once for each enum kind. */
#define CLOSERS 16u
#define CLOSERS_PER_SENDER 4u

/* A sender is refused once this many of its files wait to be closed. */
#define FILES_PER_SENDER 16u
/* The higher limit for a well-behaved client of that sender. */
#define FILES_IF_WELL_BEHAVED 64u
#define LEAST_ROOM 128u

#define BATCH 64u
#define RETRY_INTERVAL (100 * MILLISECOND)
#define LOG_INTERVAL (60 * SECOND)

/*
 * Each kind has its own closers, so that closers stuck on files cannot keep refused connections
 * open.
 */
enum kind {
	KIND_FILE,
	KIND_CONNECTION,
	KINDS
};

/* Descriptors of one sender and kind, which one closer closes. */
struct batch {
	struct list link;
	struct closer *closer; /* NULL until a closer starts; until then the batch can grow */
	uid_t sender;
	enum kind kind;
	unsigned count;
	int fds[BATCH];
};

struct load {
	unsigned descriptors, closers;
};

static struct list batches = { &batches, &batches };
static struct load totals[KINDS];
static uint64_t due = NEVER;
static uint32_t room; /* how many descriptors may wait to be closed */

static void look_again(void)
{
	due = 0;
}

bool disposal_init(uint32_t descriptor_limit)
{
	room = max_of(descriptor_limit / 8, LEAST_ROOM);
	return closers_init(look_again);
}

static struct load load_of(uid_t sender, enum kind kind)
{
	struct load load = { 0 };

	list_for_each(batch, &batches, struct batch, link) {
		if (batch->sender == sender && batch->kind == kind) {
			load.descriptors += batch->count;
			load.closers += batch->closer != NULL;
		}
	}
	return load;
}

static struct batch *open_batch(uid_t sender, enum kind kind)
{
	struct batch *fresh;

	list_for_each(batch, &batches, struct batch, link) {
		if (batch->sender == sender && batch->kind == kind && !batch->closer &&
		    batch->count < BATCH)
			return batch;
	}
	fresh = malloc(sizeof(*fresh));
	if (fresh) {
		*fresh = (struct batch){ .sender = sender, .kind = kind };
		list_append(&batches, &fresh->link);
	}
	return fresh;
}

static void defer_close(int fd, uid_t sender, enum kind kind)
{
	struct batch *batch = open_batch(sender, kind);

	closer_mark(fd);
	/* Without memory the descriptor is leaked, which is better than to block in close(). */
	if (!batch)
		return;
	batch->fds[batch->count++] = fd;
	totals[kind].descriptors++;
	look_again();
}

/*
 * Whether acceld can close @fd itself. Closing a TCP socket can only linger, which a signal ends. A
 * file that has seals lies in memory, and so has no file system to wait for.
 */
static bool is_harmless(int fd)
{
	int family = socket_option(fd, SO_DOMAIN);

	if (family == AF_INET || family == AF_INET6)
		return socket_option(fd, SO_PROTOCOL) == IPPROTO_TCP;
	return fcntl(fd, F_GET_SEALS) >= 0;
}

bool dispose_of_file(int fd, uid_t sender)
{
	bool harmless = is_harmless(fd);

	if (harmless)
		close_without_lingering(fd);
	else
		defer_close(fd, sender, KIND_FILE);
	return harmless;
}

void dispose_of_connection(int fd, uid_t sender)
{
	defer_close(fd, sender, KIND_CONNECTION);
}

bool disposal_admits(uid_t sender, bool well_behaved)
{
	return load_of(sender, KIND_FILE).descriptors <
	       (well_behaved ? FILES_IF_WELL_BEHAVED : FILES_PER_SENDER);
}

void disposal_note_refusal(struct stack *stack, uid_t sender)
{
	static uint64_t quiet_until;

	stat_add(stack->stats, control_over_share, 1);
	if (stack->now < quiet_until)
		return;
	quiet_until = stack->now + LOG_INTERVAL;
	log_line("refusing %s, as too many files from there are still being closed; look for a "
		 "FUSE server that does not answer",
		 sender == UNPROVEN_SENDER ? "the abstract socket's clients"
					   : PATH("user %u", sender));
}

bool disposal_has_room(bool for_rejoin_socket)
{
	return totals[KIND_FILE].descriptors + totals[KIND_CONNECTION].descriptors <
	       (for_rejoin_socket ? room / 2 : room);
}

uint64_t disposal_serve(uint64_t now)
{
	if (now < due)
		return due;
	due = NEVER;
	list_for_each(batch, &batches, struct batch, link) {
		if (!batch->closer || !closer_reap(batch->closer))
			continue;
		totals[batch->kind].descriptors -= batch->count;
		totals[batch->kind].closers--;
		list_remove(&batch->link);
		free(batch);
	}
	list_for_each(batch, &batches, struct batch, link) {
		if (batch->closer || totals[batch->kind].closers >= CLOSERS ||
		    load_of(batch->sender, batch->kind).closers >= CLOSERS_PER_SENDER)
			continue;
		batch->closer = closer_start(batch->fds, batch->count);
		if (!batch->closer)
			return due = now + RETRY_INTERVAL;
		totals[batch->kind].closers++;
	}
	return due;
}
