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

/* Of each kind. */
#define CLOSERS 16u
#define CLOSERS_PER_SENDER 4u

#define FILES_PER_SENDER 16u
#define FILES_IN_GOOD_STANDING 64u
#define LEAST_ROOM 128u

#define BATCH 64u
#define RETRY_INTERVAL (100 * MILLISECOND)
#define LOG_INTERVAL (60 * SECOND)

/* Each has its own closers, so that those stuck on files cannot keep refused connections open. */
enum kind {
	KIND_FILE,
	KIND_CONNECTION,
	KINDS
};

struct batch {
	struct list link;
	struct closer *closer; /* NULL while it waits for one, and can be added to */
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
static uint32_t room; /* for descriptors that wait to be closed */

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

static void put_off(int fd, uid_t sender, enum kind kind)
{
	struct batch *batch = open_batch(sender, kind);

	closer_mark(fd);
	/* With no memory it stays open, which is better than to wait. */
	if (!batch)
		return;
	batch->fds[batch->count++] = fd;
	totals[kind].descriptors++;
	look_again();
}

/* A TCP socket can only linger, which a signal ends. Only files in memory have seals. */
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
		put_off(fd, sender, KIND_FILE);
	return harmless;
}

void dispose_of_connection(int fd, uid_t sender)
{
	put_off(fd, sender, KIND_CONNECTION);
}

bool disposal_admits(uid_t sender, bool in_good_standing)
{
	return load_of(sender, KIND_FILE).descriptors <
	       (in_good_standing ? FILES_IN_GOOD_STANDING : FILES_PER_SENDER);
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
		 sender == STRANGERS ? "the abstract socket's clients" : PATH("user %u", sender));
}

bool disposal_has_room(bool for_stranger)
{
	return totals[KIND_FILE].descriptors + totals[KIND_CONNECTION].descriptors <
	       (for_stranger ? room / 2 : room);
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
