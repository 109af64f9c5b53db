#include "slowpath/control/rejoin.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "slowpath/control/children.h"
#include "slowpath/control/server.h"

#define ABSENT_CHECK_INTERVAL SECOND
/* How many of a program's slots are checked in each ABSENT_CHECK_INTERVAL. */
#define CHECKS_PER_PROGRAM 256u

static bool is_absent(const struct attached_program *attached, uint32_t slot)
{
	return attached->absent[slot / 64] & bit_of(slot);
}

/*
 * Reserves the slots of the arena's processes, as absent. Their recorded ids are erased unless
 * @pids_are_valid: they hold only in the PID namespace of the acceld that recorded them.
 */
static bool reserve_slots(struct attached_program *attached, bool pids_are_valid)
{
	struct arena *arena = attached->program.arena;
	uint32_t slots = min_of(atomic_load(&arena->process_slots), MAX_PROCESSES);

	for (uint32_t slot = 1; slot < slots; slot++) {
		if (!atomic_load(&arena->tokens[slot]))
			continue;
		if (!id_claim(&attached->processes, slot, NULL))
			return false;
		attached->absent[slot / 64] |= bit_of(slot);
		if (!pids_are_valid)
			store_relaxed(&arena->pids[slot], 0);
	}
	return true;
}

static struct attached_program *reattach(struct server *server, int arena_fd)
{
	struct attached_program *attached = registry_open(server, registry_user_of(arena_fd),
							  fcntl(arena_fd, F_DUPFD_CLOEXEC, 0));
	struct arena *arena;

	if (!attached)
		return NULL;
	arena = attached->program.arena;
	server->next_absent_check = server->stack->now;
	if (reserve_slots(attached, arena->pid_space == registry_pid_space()) &&
	    stack_reattach(&attached->program)) {
		arena->pid_space = registry_pid_space();
		stat_add(server->stack->stats, programs_rejoined, 1);
		return attached;
	}
	registry_abandon(attached);
	return NULL;
}

int rejoin_process(struct client *client, int arena_fd, uint32_t token)
{
	struct server *server = client->server;
	uint32_t slot = token % MAX_PROCESSES;
	struct attached_program *attached;
	int result;

	if (registry_user_of(arena_fd) == (uid_t)-1)
		return -EPERM;
	attached = registry_find_arena(server, arena_fd) ?: reattach(server, arena_fd);
	/*
	 * A program that was given up can be reattached only once the fast path has forgotten it.
	 */
	if (!attached || attached->given_up)
		return -EAGAIN;
	if (!slot) {
		result = registry_add_process(attached, client);
	} else if (atomic_load(&attached->program.arena->tokens[slot]) != token) {
		result = -ESTALE;
	} else if (!is_absent(attached, slot)) {
		const struct client *occupant = id_owner(&attached->processes, slot);

		/* The slot may belong to this process's last try, whose hang-up is still unread. */
		result = occupant && occupant->rejoin_unconfirmed ? -EAGAIN : -ESTALE;
	} else {
		client->rejoin_unconfirmed = true;
		attached->absent[slot / 64] &= ~bit_of(slot);
		registry_assign_slot(attached, client, slot);
		result = (int)token;
	}
	if (!ids_in_use(&attached->processes))
		registry_abandon(attached);
	return result;
}

void rejoin_undo(struct client *client)
{
	struct server *server = client->server;

	client->attached->processes.slots[client->slot].owner = NULL;
	client->attached->absent[client->slot / 64] |= bit_of(client->slot);
	server->next_absent_check =
		min_of(server->next_absent_check, server->stack->now + ABSENT_CHECK_INTERVAL);
	stack_review_listeners(server->stack, &client->attached->program);
}

/* Goes by the name in /proc, since a FIFO may lie on a file system where fstatfs() would block. */
static bool is_nameless_pipe(int fd)
{
	static const char lead[] = "pipe:[";
	char name[sizeof(lead)] = "";

	return readlink(PATH("/proc/self/fd/%d", fd), name, sizeof(name) - 1) > 0 &&
	       !strcmp(name, lead);
}

int rejoin_doorbell(struct attached_program *attached, uint32_t ready_set, int *fd)
{
	struct stat status;
	int result;

	/*
	 * acceld reopens @fd with its own privileges, so it must be a nameless pipe that acceld's
	 * user owns.
	 */
	if (!is_nameless_pipe(*fd) || fstat(*fd, &status) || status.st_uid != geteuid() ||
	    (fcntl(*fd, F_GETFL) & O_ACCMODE) != O_RDWR)
		return -EINVAL;
	result = registry_set_doorbell(attached, ready_set, *fd);
	/* Close it here: a program may bring hundreds, and a pipe needs no closer. */
	close(*fd);
	*fd = -1;
	return result;
}

static bool has_ended(struct arena *arena, uint32_t slot)
{
	pid_t pid = load_relaxed(&arena->pids[slot]);

	return pid > 0 && kill(pid, 0) && errno == ESRCH;
}

/* Frees the slots of absent processes that have ended. Returns whether any is still absent. */
static bool check_absent_processes(struct attached_program *attached)
{
	struct program *program = &attached->program;
	bool expects_children = children_expire(attached);
	uint32_t slots = attached->processes.highest + 1;

	for (uint32_t look = 0; look < min_of(slots, CHECKS_PER_PROGRAM); look++) {
		uint32_t slot = attached->absent_cursor++ % slots;

		if (is_absent(attached, slot) && has_ended(program->arena, slot)) {
			attached->absent[slot / 64] &= ~bit_of(slot);
			registry_free_slot(attached, slot);
		}
	}
	if (ids_in_use(&attached->processes) == attached->connected)
		return false;
	/* Absent processes post to the mailbox, but have no connection by which to wake acceld. */
	stack_serve_program(attached->server->stack, program);
	/* Nothing is left to serve. A process that rejoins later has the arena reattached. */
	if (!attached->connected && !expects_children && !program_has_connections(program))
		registry_abandon(attached);
	return true;
}

uint64_t rejoin_serve(struct server *server, uint64_t now)
{
	if (now < server->next_absent_check)
		return server->next_absent_check;
	server->next_absent_check = NEVER;
	for_each_program(attached, server) {
		if (check_absent_processes(attached))
			server->next_absent_check = now + ABSENT_CHECK_INTERVAL;
	}
	return server->next_absent_check;
}
