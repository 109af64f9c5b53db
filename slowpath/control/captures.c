#include "slowpath/control/captures.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slowpath/control/server.h"
#include "slowpath/util/memfd.h"

/* The first slots are reserved for root, so that other users cannot keep root from capturing. */
#define SLOTS_FOR_ROOT 2u
/* Keeps one user other than root from taking all the remaining slots. */
#define CAPTURES_PER_USER 2

static void tell_fast_path(struct server *server, uint32_t slot)
{
	supervisor_send(server->supervisor, LINK_CAPTURE, slot,
			server->capture_slots[slot].reader->user,
			&(struct fd_list){ 1, { server->capture_slots[slot].fd } });
}

static int find_slot(const struct client *reader)
{
	struct server *server = reader->server;
	struct capture_slot *slots = server->capture_slots;
	bool root = reader->user == ROOT_USER;
	int found = -EBUSY;

	if (!root && __builtin_popcount(captures_of(&server->stack->captures, reader->user)) >=
			     CAPTURES_PER_USER)
		return -EDQUOT;
	for (uint32_t slot = root ? 0 : SLOTS_FOR_ROOT; slot < MAX_CAPTURES; slot++) {
		if (slots[slot].reader == reader)
			return -EALREADY;
		slots[slot].ending &=
			!supervisor_has_read(server->supervisor, slots[slot].end_ticket);
		if (found < 0 && !slots[slot].reader && !slots[slot].ending)
			found = (int)slot;
	}
	return found;
}

int captures_begin(const struct client *reader)
{
	struct server *server = reader->server;
	int slot = find_slot(reader), fd;
	struct capture_area *area;

	/*
	 * client->user is the user who connected. An attached process may have called setuid since.
	 */
	if (reader->attached)
		return -EPERM;
	if (slot < 0)
		return slot;
	fd = make_sealed_memory("accel-capture", sizeof(*area));
	area = fd < 0 ? NULL : map_shared(fd, sizeof(*area));
	if (!area) {
		if (fd >= 0)
			close(fd);
		return -ENOMEM;
	}
	server->capture_slots[slot] = (struct capture_slot){ reader, fd };
	captures_set(&server->stack->captures, (uint32_t)slot, area, reader->user);
	server->broker->captures_applied &= ~(1u << slot);
	/* With no device no frame will come, and the capture only keeps connections off rings. */
	store_relaxed(&area->begun, !netdev_is_present(server->netdev));
	stat_add(server->stack->stats, captures, 1);
	tell_fast_path(server, (uint32_t)slot);
	return fd;
}

void captures_end(const struct client *reader)
{
	struct server *server = reader->server;
	struct capture_slot *slots = server->capture_slots;

	for_each_bit(slot, server->stack->captures.active) {
		struct capture_area *area = server->stack->captures.each[slot].area;

		if (slots[slot].reader != reader)
			continue;
		/*
		 * Free the pages here. Otherwise the fast path, which unmaps last, would spend the
		 * time.
		 */
		store_relaxed(&area->filter_steps, 0);
		if (!server->run_state->stopping)
			free_whole_pages(area->lanes, sizeof(area->lanes));
		munmap(area, sizeof(*area));
		close(slots[slot].fd);
		captures_set(&server->stack->captures, (uint32_t)slot, NULL, ROOT_USER);
		stat_add(server->stack->stats, captures, -1);
		slots[slot] = (struct capture_slot){
			.end_ticket = supervisor_send(server->supervisor, LINK_CAPTURE,
						      (uint32_t)slot, 0, NULL),
			.ending = true,
		};
	}
}

void captures_resend(struct server *server)
{
	for_each_bit(slot, server->stack->captures.active)
		tell_fast_path(server, (uint32_t)slot);
}
