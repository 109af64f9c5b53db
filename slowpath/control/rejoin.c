#include "slowpath/control/rejoin.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/sysfs.h"
#include "slowpath/control/server.h"

#define ABSENT_CHECK_INTERVAL SECOND
#define LOOKS_PER_PROGRAM 256u

/* No other user can make a file that is ours, so it also proves that the program was admitted. */
static bool is_arena(int fd, struct stat *status)
{
	const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
	int found = fcntl(fd, F_GET_SEALS);

	/* The seals come first: a file of any other kind might keep us waiting. */
	return found >= 0 && (found & seals) == seals && !fstat(fd, status) &&
	       status->st_uid == geteuid() && status->st_size == sizeof(struct arena) &&
	       registry_user_of(fd) != (uid_t)-1;
}

static struct registration *find(struct server *server, ino_t inode)
{
	for_each_registration(registration, server) {
		if (registration->inode == inode)
			return registration;
	}
	return NULL;
}

static bool is_absent(const struct registration *registration, uint32_t slot)
{
	return registration->absent[slot / 64] & bit_of(slot);
}

/* Process ids mean something only in the namespace of the acceld that noted them. */
static bool reserve_slots(struct registration *registration, bool ids_hold)
{
	struct arena *arena = registration->program.arena;
	uint32_t slots = min_of(atomic_load(&arena->process_slots), MAX_PROCESSES);

	for (uint32_t slot = 1; slot < slots; slot++) {
		if (!atomic_load(&arena->tokens[slot]))
			continue;
		if (!id_claim(&registration->processes, slot, NULL))
			return false;
		registration->absent[slot / 64] |= bit_of(slot);
		if (!ids_hold)
			store_relaxed(&arena->pids[slot], 0);
	}
	return true;
}

static struct registration *adopt(struct server *server, int arena_fd)
{
	struct registration *registration = registry_open(server, registry_user_of(arena_fd),
							  fcntl(arena_fd, F_DUPFD_CLOEXEC, 0));
	struct arena *arena;

	if (!registration)
		return NULL;
	arena = registration->program.arena;
	server->next_rejoin_look = server->stack->now;
	if (reserve_slots(registration, arena->pid_space == registry_pid_space()) &&
	    stack_reattach(&registration->program)) {
		arena->pid_space = registry_pid_space();
		stat_add(server->stack->stats, programs_rejoined, 1);
		return registration;
	}
	registry_abandon(registration);
	return NULL;
}

int rejoin_process(struct client *client, int arena_fd, uint32_t token)
{
	struct server *server = client->server;
	uint32_t slot = token % MAX_PROCESSES;
	struct registration *registration;
	struct stat status;
	int result;

	if (!is_arena(arena_fd, &status))
		return -EPERM;
	registration = find(server, status.st_ino) ?: adopt(server, arena_fd);
	/* One that has been given up must first be forgotten by the fast path. */
	if (!registration || registration->given_up)
		return -EAGAIN;
	if (!slot) {
		result = registry_add_process(registration, client);
	} else if (atomic_load(&registration->program.arena->tokens[slot]) != token) {
		result = -ESTALE;
	} else if (!is_absent(registration, slot)) {
		const struct client *seated = id_owner(&registration->processes, slot);

		/* The end of its last try may not have been read yet. */
		result = seated && seated->on_trial ? -EAGAIN : -ESTALE;
	} else {
		client->on_trial = true;
		registration->absent[slot / 64] &= ~bit_of(slot);
		registry_seat(registration, client, slot);
		result = (int)token;
	}
	if (!ids_in_use(&registration->processes))
		registry_abandon(registration);
	return result;
}

void rejoin_undo(struct client *client)
{
	struct server *server = client->server;

	client->registration->processes.slots[client->slot].owner = NULL;
	client->registration->absent[client->slot / 64] |= bit_of(client->slot);
	server->next_rejoin_look =
		min_of(server->next_rejoin_look, server->stack->now + ABSENT_CHECK_INTERVAL);
	stack_review_listeners(server->stack, &client->registration->program);
}

/* By its name: a FIFO may lie on a file system that would keep fstatfs() waiting. */
static bool is_nameless_pipe(int fd)
{
	static const char lead[] = "pipe:[";
	char name[sizeof(lead)] = "";

	return readlink(PATH("/proc/self/fd/%d", fd), name, sizeof(name) - 1) > 0 &&
	       !strcmp(name, lead);
}

int rejoin_doorbell(struct registration *registration, uint32_t ready_set, int *fd)
{
	struct stat status;
	int result;

	/* We are about to open it with our own rights, so it must be a nameless pipe of ours. */
	if (!is_nameless_pipe(*fd) || fstat(*fd, &status) || status.st_uid != geteuid() ||
	    (fcntl(*fd, F_GETFL) & O_ACCMODE) != O_RDWR)
		return -EINVAL;
	result = registry_set_doorbell(registration, ready_set, *fd);
	/* A program may bring hundreds, and they need no closer. */
	close(*fd);
	*fd = -1;
	return result;
}

static bool has_ended(struct arena *arena, uint32_t slot)
{
	pid_t pid = load_relaxed(&arena->pids[slot]);

	return pid > 0 && kill(pid, 0) && errno == ESRCH;
}

/* Returns whether any is still absent. */
static bool look_for_absent(struct registration *registration)
{
	struct program *program = &registration->program;
	uint32_t slots = registration->processes.highest + 1;

	for (uint32_t look = 0; look < min_of(slots, LOOKS_PER_PROGRAM); look++) {
		uint32_t slot = registration->absent_hand++ % slots;

		if (is_absent(registration, slot) && has_ended(program->arena, slot)) {
			registration->absent[slot / 64] &= ~bit_of(slot);
			registry_vacate(registration, slot);
		}
	}
	if (ids_in_use(&registration->processes) == registration->attached)
		return false;
	/* They post, but cannot wake us. */
	stack_serve_program(registration->server->stack, program);
	/* Whoever comes later can have it adopted anew. */
	if (!registration->attached && !program_has_connections(program))
		registry_abandon(registration);
	return true;
}

uint64_t rejoin_serve(struct server *server, uint64_t now)
{
	if (now < server->next_rejoin_look)
		return server->next_rejoin_look;
	server->next_rejoin_look = NEVER;
	for_each_registration(registration, server) {
		if (look_for_absent(registration))
			server->next_rejoin_look = now + ABSENT_CHECK_INTERVAL;
	}
	return server->next_rejoin_look;
}
