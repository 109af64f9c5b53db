/* Gets a child that is about to be forked a slot in the arena, and a control connection. */
#include <sys/socket.h>

#include "shim/daemon/dial.h"
#include "shim/daemon/mapping.h"

/* Takes a free slot without acceld. Returns its token, or 0. */
static uint32_t take_free_slot(void)
{
	struct arena *arena = session.arena;

	for (uint32_t slot = 1; slot < MAX_PROCESSES; slot++) {
		uint32_t token = make_token((uint32_t)clock_now(), slot);

		/* In this order, since acceld marks the slot before it clears the token. */
		if (atomic_load(&arena->tokens[slot]) ||
		    atomic_load(&arena->pids[slot]) == SLOT_BEING_FREED)
			continue;
		if (!arena_reach_holder(token))
			return 0;
		if (arena_take_slot(arena, token)) {
			store_relaxed(&arena->pids[slot], 0);
			return token;
		}
	}
	return 0;
}

/*
 * Does without acceld's answer. The slot's token makes the child's holds count at once. The
 * connection waits in acceld's backlog, and ends with the child, or at once if the fork fails.
 */
static int announce_child(uint32_t *token)
{
	struct control_message request = { .op = CONTROL_ADOPT };
	int control = dial_without_waiting(session.daemons_user);

	if (control < 0)
		return -1;
	/* If our own connection is still up, the new one leads to the same acceld. */
	session_poll();
	request.id = session.lost ? 0 : take_free_slot();
	/* The child's first message must carry its process id, before acceld can ask for that. */
	sys(SYS_setsockopt, control, SOL_SOCKET, SO_PASSCRED, &(int){ true }, sizeof(int));
	if (request.id && dial_send(control, &request, own_fd(&session.arena_fd)) > 0) {
		*token = request.id;
		return control;
	}
	if (request.id)
		atomic_store(&session.arena->tokens[request.id % MAX_PROCESSES], 0);
	sys(SYS_close, control);
	return -1;
}

int session_prepare_child(uint32_t *token)
{
	struct control_message request = { .op = CONTROL_FORK };
	struct fd_list received = { 0 };
	int result = session_request(&request, -1, &received);

	assert_holds(RANK_PROCESS);
	if (result > 0 && received.count && arena_reach_holder((uint32_t)result)) {
		*token = (uint32_t)result;
		return received.fds[0];
	}
	fd_list_close(&received);
	return request.result == -ETIMEDOUT ? announce_child(token) : -1;
}
