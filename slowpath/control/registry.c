#include "slowpath/control/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/sysfs.h"
#include "slowpath/control/rejoin.h"
#include "slowpath/control/server.h"
#include "slowpath/util/memfd.h"

/* A token fits in 30 bits, since the shim keeps it in a lock word. */
#define TOKEN_ROUNDS ((1u << 30) / MAX_PROCESSES)

/* Followed by the id of the user who attached. */
#define ARENA_NAME "accel-arena "

void registry_init(struct registry *registry)
{
	registry->programs.limit = MAX_PROGRAMS;
	list_init(&registry->finished);
	list_init(&registry->forgotten);
}

static void send_program(const struct registration *registration)
{
	const struct pool_file *pool = &registration->pool;
	const struct fd_list fds = { pool->chunks ? 3 : 2,
				     { registration->arena_fd, registration->fast_doorbell,
				       pool->fd } };

	supervisor_send(registration->server->supervisor, LINK_PROGRAM, registration->program.index,
			pool->chunks, &fds);
}

static void send_doorbell(const struct registration *registration, uint32_t ready_set)
{
	const struct fd_list fds = { 1, { doorbells_get(&registration->ready_sets, ready_set) } };

	if (fds.fds[0] >= 0)
		supervisor_send(registration->server->supervisor, LINK_DOORBELL,
				registration->program.index, ready_set, &fds);
}

/* A fast path marks a ready set as awake well before it wakes it, and may have died in between. */
static void wake_all_ready_sets(struct registration *registration)
{
	struct program *program = &registration->program;

	for (uint32_t word = 0; word < MAX_READY_SETS / 64; word++) {
		size_t offset = offsetof(struct holder, ready_sets[word]);

		for_each_bit(bit, arena_held_word(program->arena, offset)) {
			registry_wake(program, word * 64 + bit, READY_SET_ON_FUTEX);
			registry_wake(program, word * 64 + bit, READY_SET_ON_DOORBELL);
		}
	}
}

void registry_resend(struct server *server)
{
	for (uint32_t index = 1; index <= server->registry.programs.highest; index++) {
		struct registration *registration = id_owner(&server->registry.programs, index);

		if (!registration || registration->link.next)
			continue;
		send_program(registration);
		for (uint32_t ready_set = 0; ready_set < registration->ready_sets.count;
		     ready_set++)
			send_doorbell(registration, ready_set);
		wake_all_ready_sets(registration);
	}
}

static void publish_program_count(const struct server *server)
{
	uint32_t count = ids_in_use(&server->registry.programs);

	store_relaxed(&server->stack->shm->program_count, count);
	stat_set(server->stack->stats, programs, count);
}

static void free_registration(struct registration *registration)
{
	struct server *server = registration->server;
	struct program *program = &registration->program;

	pools_forget(registration);
	if (program->arena) {
		/* Leaves it zeroed for the next program, and gives its memory back. */
		wipe_and_free(program->rx_allocator, sizeof(*program->rx_allocator));
		place_forget(server->placer, program->index);
		munmap(program->arena, sizeof(*program->arena));
	}
	if (program->index)
		id_return(&server->registry.programs, program->index);
	fd_quota_release(server->fd_quota, registration->arena_fd);
	if (registration->arena_fd >= 0)
		close(registration->arena_fd);
	if (registration->fast_doorbell >= 0)
		close(registration->fast_doorbell);
	for (uint32_t ready_set = 0; ready_set < registration->ready_sets.count; ready_set++) {
		server->registry.doorbell_count -=
			doorbells_get(&registration->ready_sets, ready_set) >= 0;
		fd_quota_release(server->fd_quota,
				 doorbells_get(&registration->ready_sets, ready_set));
	}
	doorbells_free(&registration->ready_sets);
	cgroups_free(&registration->cgroups);
	id_alloc_free(&registration->processes);
	program_free(program);
	free(registration);
	publish_program_count(server);
}

/* No one can rename a memfd, so a later acceld can believe its name. */
static int make_arena(uid_t user)
{
	char name[sizeof(ARENA_NAME) + 16];

	snprintf(name, sizeof(name), ARENA_NAME "%u", user);
	return make_sealed_memory(name, sizeof(struct arena));
}

static struct path path_of(int fd)
{
	return make_path("/proc/self/fd/%d", fd);
}

uid_t registry_user_of(int arena_fd)
{
	static const char lead[] = "/memfd:" ARENA_NAME;
	char name[64] = "";

	if (readlink(path_of(arena_fd).text, name, sizeof(name) - 1) < 0 ||
	    strncmp(name, lead, strlen(lead)) != 0)
		return (uid_t)-1;
	return (uid_t)strtoul(name + strlen(lead), NULL, 10);
}

struct registration *registry_open(struct server *server, uid_t user, int arena_fd)
{
	struct registration *registration = calloc(1, sizeof(*registration));
	struct arena *arena = NULL;
	struct stat status;

	if (!registration || !fd_quota_allows(server->fd_quota, FD_QUOTA_PROGRAM, user, 0) ||
	    fstat(arena_fd, &status)) {
		close(arena_fd);
		free(registration);
		return NULL;
	}
	registration->server = server;
	registration->inode = status.st_ino;
	/* So that a slot does not get a token that an earlier acceld gave it. */
	registration->tokens_issued = (uint32_t)server->stack->now;
	registration->processes.limit = MAX_PROCESSES;
	registration->program.index = id_take(&server->registry.programs, registration);
	registration->arena_fd = arena_fd;
	fd_quota_charge(server->fd_quota, arena_fd, FD_QUOTA_PROGRAM, user, 0);
	registration->fast_doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (registration->program.index && registration->fast_doorbell >= 0)
		arena = map_shared(registration->arena_fd, sizeof(*arena));
	if (!arena) {
		free_registration(registration);
		return NULL;
	}
	place_memory(server->placer, registration->program.index, registration->arena_fd, arena,
		     sizeof(*arena));
	program_init(&registration->program, server->stack, registration->program.index, arena);
	program_set_user(&registration->program, user);
	if (!account_join(server->stack, &registration->program)) {
		free_registration(registration);
		return NULL;
	}
	publish_program_count(server);
	send_program(registration);
	return registration;
}

struct registration *registry_next(struct server *server, const struct registration *after)
{
	for (uint32_t index = after ? after->program.index + 1 : 1;
	     index <= server->registry.programs.highest; index++) {
		if (id_owner(&server->registry.programs, index))
			return id_owner(&server->registry.programs, index);
	}
	return NULL;
}

struct registration *registry_find(struct server *server, uint32_t index)
{
	struct registration *registration = id_owner(&server->registry.programs, index);

	return registration && !registration->link.next ? registration : NULL;
}

uint64_t registry_pid_space(void)
{
	static struct stat status;

	if (!status.st_ino)
		stat("/proc/self/ns/pid", &status);
	return status.st_ino;
}

void registry_note_pid(const struct client *client)
{
	store_relaxed(&client->registration->program.arena->pids[client->slot], client->pid);
}

void registry_seat(struct registration *registration, struct client *client, uint32_t slot)
{
	registration->processes.slots[slot].owner = client;
	registration->program.attached[slot / 64] |= bit_of(slot);
	registration->attached++;
	client->registration = registration;
	client->slot = slot;
	registry_note_pid(client);
	stat_add(client->server->stack->stats, processes, 1);
}

int registry_add_process(struct registration *registration, struct client *client)
{
	struct arena *arena = registration->program.arena;
	uint32_t slot = id_take(&registration->processes, client), token;

	if (!slot)
		return -EMFILE;
	registry_seat(registration, client, slot);
	token = registration->tokens_issued++ % TOKEN_ROUNDS * MAX_PROCESSES + slot;
	atomic_store(&arena->process_slots, registration->processes.highest + 1);
	atomic_store(&arena->tokens[slot], token);
	return (int)token;
}

int registry_attach(struct client *client)
{
	struct server *server = client->server;
	struct registration *registration;
	int token;

	if (!account_admits_program(server->stack, client->user))
		return -EDQUOT;
	registration = registry_open(server, client->user, make_arena(client->user));
	if (!registration)
		return -EMFILE;
	registration->program.arena->pid_space = registry_pid_space();
	token = registry_add_process(registration, client);
	if (token < 0)
		registry_abandon(registration);
	return token;
}

static void give_up(struct registration *registration)
{
	registration->given_up = true;
	stack_release_all(registration->server->stack, &registration->program);
	registry_program_idle(&registration->program);
}

/*
 * Under strict overcommit all of a private mapping is charged at once, and a memfd only by the
 * page. But that takes a descriptor.
 */
static bool blank_out(struct arena *arena)
{
	const int access = PROT_READ | PROT_WRITE, flags = MAP_NORESERVE | MAP_FIXED;
	int fd = make_sealed_memory("accel-blank", sizeof(*arena));
	void *blank = mmap(arena, sizeof(*arena), access,
			   flags | (fd >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS),
			   max_of(fd, -1), 0);

	if (fd >= 0)
		close(fd);
	return blank != MAP_FAILED;
}

void registry_abandon(struct registration *registration)
{
	struct program *program = &registration->program;

	/* We are about to lose sight of the loans, and flows may receive until they are closed. */
	rx_allocator_lose_pool_file(program->rx_allocator, program->arena);
	/* What letting go would write there now falls on blank memory. */
	place_forget(registration->server->placer, program->index);
	if (!blank_out(program->arena)) {
		log_line("cannot let go of an arena: %s; allow memory to be overcommitted",
			 strerror(errno));
		_exit(EXIT_FAILURE);
	}
	for (uint32_t word = 0; word < ARRAY_SIZE(registration->absent); word++) {
		for_each_bit(bit, registration->absent[word])
			id_return(&registration->processes, word * 64 + bit);
		registration->absent[word] = 0;
	}
	give_up(registration);
}

/* Closes the doorbells of ready sets that no process holds, here and in the fast path. */
static void drop_unused_doorbells(struct registration *registration)
{
	struct server *server = registration->server;
	struct doorbells *doorbells = &registration->ready_sets;
	uint64_t held = 0;

	for (uint32_t ready_set = KEPT_READY_SETS; ready_set < doorbells->count; ready_set++) {
		if (ready_set % 64 == 0)
			held = arena_held_word(registration->program.arena,
					       offsetof(struct holder, ready_sets[ready_set / 64]));
		if (held & bit_of(ready_set) || doorbells_get(doorbells, ready_set) < 0)
			continue;
		server->registry.doorbell_count--;
		fd_quota_release(server->fd_quota, doorbells_get(doorbells, ready_set));
		doorbells_set(doorbells, ready_set, -1);
		supervisor_send(server->supervisor, LINK_DOORBELL, registration->program.index,
				ready_set, NULL);
	}
}

void registry_vacate(struct registration *registration, uint32_t slot)
{
	struct server *server = registration->server;
	struct program *program = &registration->program;

	atomic_store(&program->arena->tokens[slot], 0);
	id_return(&registration->processes, slot);
	/* Processes that were forked while no acceld ran may yet have the arena adopted anew. */
	if (ids_in_use(&registration->processes) || atomic_load(&program->arena->tokens[0])) {
		stack_release_holder(server->stack, program, slot);
		drop_unused_doorbells(registration);
		/* If it died between disarming a mailbox and ringing, no other will ring. */
		supervisor_send(server->supervisor, LINK_LOOK, program->index, 0, NULL);
	}
	if (!ids_in_use(&registration->processes))
		give_up(registration);
}

void registry_detach(struct client *client)
{
	struct server *server = client->server;
	struct registration *registration = client->registration;

	registration->program.attached[client->slot / 64] &= ~bit_of(client->slot);
	registration->attached--;
	stat_add(server->stack->stats, processes, -1);
	stat_add(server->stack->stats, threads_pinned,
		 -(uint64_t)pins_return_all(&server->pin_totals, &client->pins));
	if (client->on_trial && !registration->given_up)
		rejoin_undo(client);
	else
		registry_vacate(registration, client->slot);
}

void registry_reap(struct client *asker)
{
	struct id_alloc *processes = &asker->registration->processes;

	for (uint32_t slot = 1; slot <= processes->highest; slot++) {
		struct client *client = id_owner(processes, slot);
		struct pollfd end = { client ? client->watch.fd : -1, 0 };

		if (client && client != asker && poll(&end, 1, 0) > 0) {
			registry_detach(client);
			client->registration = NULL;
			client->reaped = true;
		}
	}
	drop_unused_doorbells(asker->registration);
}

void registry_program_idle(struct program *program)
{
	struct registration *registration = container_of(program, struct registration, program);

	if (!ids_in_use(&registration->processes) && !ids_in_use(&program->endpoints) &&
	    !registration->link.next)
		list_append(&registration->server->registry.finished, &registration->link);
}

/* An index is not used again until the fast path has let go of the old arena. */
bool registry_collect(struct server *server)
{
	list_for_each(registration, &server->registry.finished, struct registration, link) {
		registration->forget_ticket = supervisor_send(server->supervisor, LINK_FORGET,
							      registration->program.index, 0, NULL);
		list_remove(&registration->link);
		list_append(&server->registry.forgotten, &registration->link);
	}
	list_for_each(registration, &server->registry.forgotten, struct registration, link) {
		if (!supervisor_has_read(server->supervisor, registration->forget_ticket))
			break;
		list_remove(&registration->link);
		free_registration(registration);
		if (!ids_in_use(&server->registry.programs))
			malloc_trim(0);
	}
	return !list_is_empty(&server->registry.forgotten);
}

/* The new descriptor has flags of its own. */
static int reopen(int fd, int access)
{
	return open(path_of(fd).text, access | O_CLOEXEC | O_NONBLOCK);
}

int registry_set_doorbell(struct registration *registration, uint32_t ready_set, int fd)
{
	struct server *server = registration->server;
	int old = doorbells_get(&registration->ready_sets, ready_set), ours;
	uid_t user = registration->program.user;
	bool is_new = old < 0;

	if (ready_set >= MAX_READY_SETS)
		return -EINVAL;
	/* Each costs both daemons a descriptor, and connections need theirs. */
	if ((is_new && (server->registry.doorbell_count >= server->fd_quota->descriptor_limit / 8 ||
			!fd_quota_allows(server->fd_quota, FD_QUOTA_DOORBELL, user, 0))) ||
	    (ours = reopen(fd, O_WRONLY)) < 0)
		return -EMFILE;
	if (!doorbells_set(&registration->ready_sets, ready_set, ours))
		return -ENOMEM;
	server->registry.doorbell_count += is_new;
	fd_quota_release(server->fd_quota, old);
	fd_quota_charge(server->fd_quota, ours, FD_QUOTA_DOORBELL, user, 0);
	send_doorbell(registration, ready_set);
	return 0;
}

int registry_new_doorbell(struct registration *registration, uint32_t ready_set)
{
	int present = doorbells_get(&registration->ready_sets, ready_set), ends[2], theirs, result;

	/* Processes that came to share an epoll set while no acceld ran each ask for its doorbell.
	 */
	if (present >= 0)
		return (theirs = reopen(present, O_RDWR)) < 0 ? -EMFILE : theirs;
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return -errno;
	/* One descriptor for both ends, since the program rings its own doorbell too. */
	theirs = reopen(ends[0], O_RDWR);
	close(ends[0]);
	close(ends[1]);
	if (theirs < 0)
		return -EMFILE;
	result = registry_set_doorbell(registration, ready_set, theirs);
	if (result)
		close(theirs);
	return result ?: theirs;
}

uint64_t registry_memory_of(struct program *program)
{
	struct registration *registration = container_of(program, struct registration, program);
	struct stat status;

	if (fstat(registration->arena_fd, &status))
		return 0;
	return (uint64_t)status.st_blocks * S_BLKSIZE +
	       (uint64_t)registration->pool.chunks * LARGE_CHUNK;
}

void registry_wake(struct program *program, uint32_t ready_set, enum ready_set_sleep how)
{
	struct registration *registration = container_of(program, struct registration, program);

	wake_ready_set(program->arena, ready_set, how,
		       doorbells_get(&registration->ready_sets, ready_set));
}
