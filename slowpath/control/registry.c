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
#include "slowpath/control/children.h"
#include "slowpath/control/rejoin.h"
#include "slowpath/control/server.h"
#include "slowpath/util/memfd.h"

/* An arena's memfd has this name, followed by the id of the user who attached. */
#define ARENA_NAME "accel-arena"

void registry_init(struct registry *registry)
{
	registry->programs.limit = MAX_PROGRAMS;
	list_init(&registry->finished);
	list_init(&registry->forgotten);
}

static void send_program(const struct attached_program *attached)
{
	const struct pool_file *pool = &attached->pool;
	const struct fd_list fds = { pool->chunks ? 3 : 2,
				     { attached->arena_fd, attached->fast_doorbell, pool->fd } };

	supervisor_send(attached->server->supervisor, LINK_PROGRAM, attached->program.index,
			pool->chunks, &fds);
}

static void send_doorbell(const struct attached_program *attached, uint32_t ready_set)
{
	const struct fd_list fds = { 1, { doorbells_get(&attached->ready_sets, ready_set) } };

	if (fds.fds[0] >= 0)
		supervisor_send(attached->server->supervisor, LINK_DOORBELL,
				attached->program.index, ready_set, &fds);
}

/*
 * Wakes every ready set that is in use. A fast path flags a ready set as awake well before it wakes
 * it, and the last one may have died in between.
 */
static void wake_all_ready_sets(struct attached_program *attached)
{
	struct program *program = &attached->program;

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
		struct attached_program *attached = id_owner(&server->registry.programs, index);

		if (!attached || attached->link.next)
			continue;
		send_program(attached);
		for (uint32_t ready_set = 0; ready_set < attached->ready_sets.count; ready_set++)
			send_doorbell(attached, ready_set);
		wake_all_ready_sets(attached);
	}
}

static void publish_program_count(const struct server *server)
{
	uint32_t count = ids_in_use(&server->registry.programs);

	store_relaxed(&server->stack->shm->program_count, count);
	stat_set(server->stack->stats, programs, count);
}

static void free_attached_program(struct attached_program *attached)
{
	struct server *server = attached->server;
	struct program *program = &attached->program;

	pools_forget(attached);
	if (program->arena) {
		/* Zeroes the receive allocator for the next program, and frees its memory. */
		wipe_and_free(program->rx_allocator, sizeof(*program->rx_allocator));
		place_forget(server->placer, program->index);
		munmap(program->arena, sizeof(*program->arena));
	}
	if (program->index)
		id_return(&server->registry.programs, program->index);
	fd_quota_release(server->fd_quota, attached->arena_fd);
	if (attached->arena_fd >= 0)
		close(attached->arena_fd);
	if (attached->fast_doorbell >= 0)
		close(attached->fast_doorbell);
	for (uint32_t ready_set = 0; ready_set < attached->ready_sets.count; ready_set++) {
		server->registry.doorbell_count -=
			doorbells_get(&attached->ready_sets, ready_set) >= 0;
		fd_quota_release(server->fd_quota, doorbells_get(&attached->ready_sets, ready_set));
	}
	doorbells_free(&attached->ready_sets);
	cgroups_free(&attached->cgroups);
	id_alloc_free(&attached->processes);
	program_free(program);
	free(attached);
	publish_program_count(server);
}

static struct path path_of(int fd)
{
	return make_path("/proc/self/fd/%d", fd);
}

uid_t registry_user_of(int arena_fd)
{
	return user_of_memory(arena_fd, ARENA_NAME, sizeof(struct arena));
}

struct attached_program *registry_open(struct server *server, uid_t user, int arena_fd)
{
	struct attached_program *attached = calloc(1, sizeof(*attached));
	struct arena *arena = NULL;
	struct stat status;

	if (!attached || !fd_quota_allows(server->fd_quota, FD_QUOTA_PROGRAM, user, 0) ||
	    fstat(arena_fd, &status)) {
		close(arena_fd);
		free(attached);
		return NULL;
	}
	attached->server = server;
	attached->inode = status.st_ino;
	/* Start from the clock, so that a slot does not repeat a token from an earlier acceld. */
	attached->tokens_issued = (uint32_t)server->stack->now;
	attached->processes.limit = MAX_PROCESSES;
	attached->program.index = id_take(&server->registry.programs, attached);
	attached->arena_fd = arena_fd;
	fd_quota_charge(server->fd_quota, arena_fd, FD_QUOTA_PROGRAM, user, 0);
	attached->fast_doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (attached->program.index && attached->fast_doorbell >= 0)
		arena = map_shared(attached->arena_fd, sizeof(*arena));
	if (!arena) {
		free_attached_program(attached);
		return NULL;
	}
	place_memory(server->placer, attached->program.index, attached->arena_fd, arena,
		     sizeof(*arena));
	program_init(&attached->program, server->stack, attached->program.index, arena);
	program_set_user(&attached->program, user);
	store_relaxed(&arena->advice.has_device, netdev_is_present(server->netdev));
	store_relaxed(&arena->advice.has_port, netdev_is_port(server->netdev));
	if (!account_join(server->stack, &attached->program)) {
		free_attached_program(attached);
		return NULL;
	}
	publish_program_count(server);
	send_program(attached);
	return attached;
}

struct attached_program *registry_next(struct server *server, const struct attached_program *after)
{
	for (uint32_t index = after ? after->program.index + 1 : 1;
	     index <= server->registry.programs.highest; index++) {
		if (id_owner(&server->registry.programs, index))
			return id_owner(&server->registry.programs, index);
	}
	return NULL;
}

struct attached_program *registry_find(struct server *server, uint32_t index)
{
	struct attached_program *attached = id_owner(&server->registry.programs, index);

	return attached && !attached->link.next ? attached : NULL;
}

struct attached_program *registry_find_arena(struct server *server, int arena_fd)
{
	struct stat status;

	if (registry_user_of(arena_fd) == (uid_t)-1 || fstat(arena_fd, &status))
		return NULL;
	for_each_program(attached, server) {
		if (attached->inode == status.st_ino)
			return attached;
	}
	return NULL;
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
	store_relaxed(&client->attached->program.arena->pids[client->slot], client->pid);
}

void registry_assign_slot(struct attached_program *attached, struct client *client, uint32_t slot)
{
	attached->processes.slots[slot].owner = client;
	attached->program.attached[slot / 64] |= bit_of(slot);
	attached->connected++;
	client->attached = attached;
	client->slot = slot;
	registry_note_pid(client);
	stat_add(client->server->stack->stats, processes, 1);
}

int registry_add_process(struct attached_program *attached, struct client *client)
{
	uint32_t slot;

	while ((slot = id_take(&attached->processes, client))) {
		uint32_t token = make_token(attached->tokens_issued++, slot);

		if (arena_take_slot(attached->program.arena, token)) {
			registry_assign_slot(attached, client, slot);
			return (int)token;
		}
		children_expect(attached, slot);
	}
	return -EMFILE;
}

int registry_attach(struct client *client, uid_t user)
{
	struct server *server = client->server;
	struct attached_program *attached;
	int token;

	if (!account_admits_program(server->stack, user))
		return -EDQUOT;
	attached = registry_open(server, user,
				 make_memory_for_user(ARENA_NAME, user, sizeof(struct arena)));
	if (!attached)
		return -EMFILE;
	attached->program.arena->pid_space = registry_pid_space();
	token = registry_add_process(attached, client);
	if (token < 0)
		registry_abandon(attached);
	return token;
}

static void give_up(struct attached_program *attached)
{
	attached->given_up = true;
	stack_release_all(attached->server->stack, &attached->program);
	registry_program_idle(&attached->program);
}

/*
 * Replaces the mapping of @arena with zeroed memory. A memfd is preferred: under strict overcommit
 * it is charged by the page, and a private mapping all at once. The private mapping is for when no
 * descriptor is free.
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

void registry_abandon(struct attached_program *attached)
{
	struct program *program = &attached->program;

	/*
	 * acceld will no longer see which chunks of the pool file are on loan, and flows may
	 * receive until they are closed. So stop receiving into the pool file.
	 */
	rx_allocator_lose_pool_file(program->rx_allocator, program->arena);
	/*
	 * Releasing the endpoints writes to the arena. Send those writes to blank memory instead.
	 */
	place_forget(attached->server->placer, program->index);
	if (!blank_out(program->arena)) {
		log_line("cannot let go of an arena: %s; allow memory to be overcommitted",
			 strerror(errno));
		_exit(EXIT_FAILURE);
	}
	for (uint32_t word = 0; word < ARRAY_SIZE(attached->absent); word++) {
		for_each_bit(bit, attached->absent[word])
			id_return(&attached->processes, word * 64 + bit);
		attached->absent[word] = 0;
	}
	children_forget(attached);
	give_up(attached);
}

/* Closes the doorbells of ready sets that no process holds, here and in the fast path. */
static void drop_unused_doorbells(struct attached_program *attached)
{
	struct server *server = attached->server;
	struct doorbells *doorbells = &attached->ready_sets;
	uint64_t held = 0;

	for (uint32_t ready_set = KEPT_READY_SETS; ready_set < doorbells->count; ready_set++) {
		if (ready_set % 64 == 0)
			held = arena_held_word(attached->program.arena,
					       offsetof(struct holder, ready_sets[ready_set / 64]));
		if (held & bit_of(ready_set) || doorbells_get(doorbells, ready_set) < 0)
			continue;
		server->registry.doorbell_count--;
		fd_quota_release(server->fd_quota, doorbells_get(doorbells, ready_set));
		doorbells_set(doorbells, ready_set, -1);
		supervisor_send(server->supervisor, LINK_DOORBELL, attached->program.index,
				ready_set, NULL);
	}
}

void registry_free_slot(struct attached_program *attached, uint32_t slot)
{
	struct server *server = attached->server;
	struct program *program = &attached->program;

	atomic_store(&program->arena->pids[slot], SLOT_BEING_FREED);
	atomic_store(&program->arena->tokens[slot], 0);
	id_return(&attached->processes, slot);
	/* The process may have left a child that we have not heard of. */
	children_find(attached);
	/*
	 * Clean up the arena only if someone may still use it: another process, or one that was
	 * forked while no acceld ran (slot 0) and may yet have the arena reattached.
	 */
	if (ids_in_use(&attached->processes) || atomic_load(&program->arena->tokens[0])) {
		stack_release_holder(server->stack, program, slot);
		drop_unused_doorbells(attached);
		/*
		 * The process may have died after disarming a mailbox and before ringing the
		 * doorbell. No other process would ring then, so have the fast path look.
		 */
		supervisor_send(server->supervisor, LINK_LOOK, program->index, 0, NULL);
	}
	atomic_store(&program->arena->pids[slot], 0);
	if (!ids_in_use(&attached->processes))
		give_up(attached);
}

void registry_detach(struct client *client)
{
	struct server *server = client->server;
	struct attached_program *attached = client->attached;

	attached->program.attached[client->slot / 64] &= ~bit_of(client->slot);
	attached->connected--;
	stat_add(server->stack->stats, processes, -1);
	stat_add(server->stack->stats, threads_pinned,
		 -(uint64_t)pins_return_all(&server->pin_totals, &client->pins));
	if (client->rejoin_unconfirmed && !attached->given_up)
		rejoin_undo(client);
	else
		registry_free_slot(attached, client->slot);
}

void registry_reap(struct client *asker)
{
	struct id_alloc *processes = &asker->attached->processes;

	for (uint32_t slot = 1; slot <= processes->highest; slot++) {
		struct client *client = id_owner(processes, slot);
		struct pollfd end = { client ? client->watch.fd : -1, 0 };

		if (client && client != asker && poll(&end, 1, 0) > 0) {
			registry_detach(client);
			client->attached = NULL;
			client->reaped = true;
		}
	}
	drop_unused_doorbells(asker->attached);
}

void registry_program_idle(struct program *program)
{
	struct attached_program *attached = container_of(program, struct attached_program, program);

	if (!ids_in_use(&attached->processes) && !ids_in_use(&program->endpoints) &&
	    !attached->link.next)
		list_append(&attached->server->registry.finished, &attached->link);
}

/* A program's index is not reused until the fast path has unmapped the old arena. */
bool registry_collect(struct server *server)
{
	list_for_each(attached, &server->registry.finished, struct attached_program, link) {
		attached->forget_ticket = supervisor_send(server->supervisor, LINK_FORGET,
							  attached->program.index, 0, NULL);
		list_remove(&attached->link);
		list_append(&server->registry.forgotten, &attached->link);
	}
	list_for_each(attached, &server->registry.forgotten, struct attached_program, link) {
		if (!supervisor_has_read(server->supervisor, attached->forget_ticket))
			break;
		list_remove(&attached->link);
		free_attached_program(attached);
		if (!ids_in_use(&server->registry.programs))
			malloc_trim(0);
	}
	return !list_is_empty(&server->registry.forgotten);
}

/* Opens the file of @fd again. Unlike with dup(), the two descriptors do not share their flags. */
static int reopen(int fd, int access)
{
	return open(path_of(fd).text, access | O_CLOEXEC | O_NONBLOCK);
}

int registry_set_doorbell(struct attached_program *attached, uint32_t ready_set, int fd)
{
	struct server *server = attached->server;
	int old = doorbells_get(&attached->ready_sets, ready_set), ours;
	uid_t user = attached->program.user;
	bool is_new = old < 0;

	if (ready_set >= MAX_READY_SETS)
		return -EINVAL;
	/*
	 * Each doorbell costs both daemons a descriptor, so doorbells get an eighth of the limit.
	 */
	if ((is_new && (server->registry.doorbell_count >= server->fd_quota->descriptor_limit / 8 ||
			!fd_quota_allows(server->fd_quota, FD_QUOTA_DOORBELL, user, 0))) ||
	    (ours = reopen(fd, O_WRONLY)) < 0)
		return -EMFILE;
	if (!doorbells_set(&attached->ready_sets, ready_set, ours))
		return -ENOMEM;
	server->registry.doorbell_count += is_new;
	fd_quota_release(server->fd_quota, old);
	fd_quota_charge(server->fd_quota, ours, FD_QUOTA_DOORBELL, user, 0);
	send_doorbell(attached, ready_set);
	return 0;
}

int registry_new_doorbell(struct attached_program *attached, uint32_t ready_set)
{
	int present = doorbells_get(&attached->ready_sets, ready_set), ends[2], theirs, result;

	/*
	 * Processes that came to share an epoll set while no acceld ran each ask for its doorbell.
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
	result = registry_set_doorbell(attached, ready_set, theirs);
	if (result)
		close(theirs);
	return result ?: theirs;
}

uint64_t registry_memory_of(struct program *program)
{
	struct attached_program *attached = container_of(program, struct attached_program, program);
	struct stat status;

	if (fstat(attached->arena_fd, &status))
		return 0;
	return (uint64_t)status.st_blocks * S_BLKSIZE +
	       (uint64_t)attached->pool.chunks * LARGE_CHUNK;
}

void registry_wake(struct program *program, uint32_t ready_set, enum ready_set_sleep how)
{
	struct attached_program *attached = container_of(program, struct attached_program, program);

	wake_ready_set(program->arena, ready_set, how,
		       doorbells_get(&attached->ready_sets, ready_set));
}
