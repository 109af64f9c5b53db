#include "slowpath/control/children.h"

#include <errno.h>
#include <poll.h>

#include "slowpath/control/server.h"

/*
 * A child's connection is queued before its slot is taken. So the slot is kept for the first time,
 * and for the second beyond that while connections wait to be accepted.
 */
#define LONGEST_DELAY (2 * SECOND)
#define LONGEST_BACKLOG (20 * SECOND)

void children_expect(struct attached_program *attached, uint32_t slot)
{
	struct server *server = attached->server;

	attached->processes.slots[slot].owner = NULL;
	attached->expected[slot / 64] |= bit_of(slot);
	attached->expected_until = server->stack->now + LONGEST_DELAY;
	server->next_absent_check = min_of(server->next_absent_check, attached->expected_until);
}

static bool expects_any(const struct attached_program *attached)
{
	for (size_t word = 0; word < ARRAY_SIZE(attached->expected); word++) {
		if (attached->expected[word])
			return true;
	}
	return false;
}

static bool is_known(const struct attached_program *attached, uint32_t slot)
{
	return id_owner(&attached->processes, slot) ||
	       (attached->absent[slot / 64] | attached->expected[slot / 64]) & bit_of(slot);
}

bool children_find(struct attached_program *attached)
{
	struct arena *arena = attached->program.arena;
	uint32_t slots = min_of(atomic_load(&arena->process_slots), MAX_PROCESSES);

	for (uint32_t slot = 1; slot < slots && !attached->given_up; slot++) {
		uint32_t token = atomic_load(&arena->tokens[slot]);

		if (token == make_token(token / MAX_PROCESSES, slot) && !is_known(attached, slot) &&
		    id_claim(&attached->processes, slot, NULL))
			children_expect(attached, slot);
	}
	return expects_any(attached);
}

static bool has_backlog(const struct server *server)
{
	struct pollfd sockets[] = { { server->listening.fd, POLLIN },
				    { server->rejoining.fd, POLLIN } };

	return poll(sockets, ARRAY_SIZE(sockets), 0) > 0;
}

bool children_expire(struct attached_program *attached)
{
	const uint64_t now = attached->server->stack->now;

	if (now < attached->expected_until ||
	    (now < attached->expected_until + LONGEST_BACKLOG && has_backlog(attached->server)))
		return expects_any(attached);
	for (uint32_t word = 0; word < ARRAY_SIZE(attached->expected); word++) {
		for_each_bit(bit, attached->expected[word]) {
			attached->expected[word] &= ~bit_of(bit);
			registry_free_slot(attached, word * 64 + bit);
		}
	}
	return expects_any(attached);
}

void children_forget(struct attached_program *attached)
{
	for (uint32_t word = 0; word < ARRAY_SIZE(attached->expected); word++) {
		for_each_bit(bit, attached->expected[word])
			id_return(&attached->processes, word * 64 + bit);
		attached->expected[word] = 0;
	}
}

int children_adopt(struct client *client, int arena_fd, uint32_t token)
{
	struct attached_program *attached = registry_find_arena(client->server, arena_fd);
	uint32_t slot = token % MAX_PROCESSES;

	if (!attached || !children_find(attached) ||
	    !(attached->expected[slot / 64] & bit_of(slot)) ||
	    atomic_load(&attached->program.arena->tokens[slot]) != token)
		return -ESTALE;
	attached->expected[slot / 64] &= ~bit_of(slot);
	server_remove_unproven(client);
	server_await_pid(client);
	registry_assign_slot(attached, client, slot);
	return 0;
}
