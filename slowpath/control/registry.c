#include "slowpath/control/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "slowpath/daemon.h"
#include "slowpath/place/place.h"
#include "slowpath/supervisor.h"

/* A token fits in 30 bits, since the shim keeps it in a lock word. */
#define TOKEN_ROUNDS ((1u << 30) / MAX_PROCESSES)

static struct id_pool programs = { .limit = MAX_PROGRAMS };
static uint32_t doorbell_count;
static struct list finished = { &finished, &finished }, forgotten = { &forgotten, &forgotten };

static void send_program(const struct registration *registration)
{
	const struct fd_list fds = { 2, { registration->arena_fd, registration->fast_doorbell } };

	supervisor_send(LINK_PROGRAM, registration->program.index, 0, &fds);
}

static void send_doorbell(const struct registration *registration, uint32_t channel)
{
	const struct fd_list fds = { 1, { doorbells_get(&registration->channels, channel) } };

	if (fds.fds[0] >= 0)
		supervisor_send(LINK_DOORBELL, registration->program.index, channel, &fds);
}

/* A fast path marks a channel as awake well before it wakes it, and may have died in between. */
static void wake_all_channels(struct registration *registration)
{
	struct program *program = &registration->program;

	for (uint32_t word = 0; word < MAX_CHANNELS / 64; word++) {
		size_t offset = offsetof(struct holder, channels[word]);

		for_each_bit(bit, arena_held_word(program->arena, offset)) {
			registry_wake(program, word * 64 + bit, CHANNEL_ON_FUTEX);
			registry_wake(program, word * 64 + bit, CHANNEL_ON_DOORBELL);
		}
	}
}

void registry_resend(void)
{
	for (uint32_t index = 1; index <= programs.highest; index++) {
		struct registration *registration = id_owner(&programs, index);

		if (!registration || registration->link.next)
			continue;
		send_program(registration);
		for (uint32_t channel = 0; channel < registration->channels.count; channel++)
			send_doorbell(registration, channel);
		wake_all_channels(registration);
	}
}

static void free_registration(struct registration *registration)
{
	struct program *program = &registration->program;

	if (program->arena) {
		/* Leaves it zeroed for the next program, and gives its memory back. */
		wipe_and_free(program->ledger, sizeof(*program->ledger));
		place_forget(program->index);
		munmap(program->arena, sizeof(*program->arena));
	}
	if (program->index)
		id_return(&programs, program->index);
	if (registration->arena_fd >= 0)
		close(registration->arena_fd);
	if (registration->fast_doorbell >= 0)
		close(registration->fast_doorbell);
	for (uint32_t channel = 0; channel < registration->channels.count; channel++)
		doorbell_count -= doorbells_get(&registration->channels, channel) >= 0;
	doorbells_free(&registration->channels);
	id_pool_free(&registration->processes);
	program_free(program);
	free(registration);
	stat_set(acceld.stack.stats, programs, ids_in_use(&programs));
}

static struct registration *new_registration(void)
{
	struct registration *registration = calloc(1, sizeof(*registration));
	struct arena *arena = NULL;

	if (!registration)
		return NULL;
	registration->processes.limit = MAX_PROCESSES;
	registration->program.index = id_take(&programs, registration);
	registration->arena_fd = make_sealed_memory("accel-arena", sizeof(*arena));
	registration->fast_doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (registration->program.index && registration->arena_fd >= 0 &&
	    registration->fast_doorbell >= 0)
		arena = map_shared(registration->arena_fd, sizeof(*arena));
	if (!arena) {
		free_registration(registration);
		return NULL;
	}
	place_memory(registration->program.index, registration->arena_fd, arena, sizeof(*arena));
	program_init(&registration->program, &acceld.stack, registration->program.index, arena);
	stat_set(acceld.stack.stats, programs, ids_in_use(&programs));
	send_program(registration);
	return registration;
}

static int add_process(struct registration *registration, struct client *client)
{
	struct arena *arena = registration->program.arena;
	uint32_t token;

	client->slot = id_take(&registration->processes, client);
	if (!client->slot)
		return -EMFILE;
	client->registration = registration;
	token = registration->tokens_issued++ % TOKEN_ROUNDS * MAX_PROCESSES + client->slot;
	atomic_store(&arena->process_slots, registration->processes.highest + 1);
	atomic_store(&arena->tokens[client->slot], token);
	stat_add(acceld.stack.stats, processes, 1);
	return (int)token;
}

int registry_attach(struct client *client)
{
	struct registration *registration = new_registration();
	int token = registration ? add_process(registration, client) : -EMFILE;

	if (registration)
		registration->program.user = client->user;
	if (registration && token < 0)
		registry_program_idle(&registration->program);
	return token;
}

int registry_add_child(struct client *parent, struct client *child)
{
	return add_process(parent->registration, child);
}

void registry_detach(struct client *client)
{
	struct registration *registration = client->registration;
	struct program *program = &registration->program;

	atomic_store(&program->arena->tokens[client->slot], 0);
	id_return(&registration->processes, client->slot);
	stat_add(acceld.stack.stats, processes, -1);
	stat_add(acceld.stack.stats, threads_pinned, -(uint64_t)pins_return_all(&client->pins));
	if (ids_in_use(&registration->processes))
		stack_release_holder(&acceld.stack, program, client->slot);
	else
		stack_release_all(&acceld.stack, program);
	registry_program_idle(program);
}

void registry_reap(struct client *asker)
{
	struct id_pool *processes = &asker->registration->processes;

	for (uint32_t slot = 1; slot <= processes->highest; slot++) {
		struct client *client = id_owner(processes, slot);
		struct pollfd end = { client ? client->watch.fd : -1, 0 };

		if (client && client != asker && poll(&end, 1, 0) > 0) {
			registry_detach(client);
			client->registration = NULL;
			client->reaped = true;
		}
	}
}

void registry_program_idle(struct program *program)
{
	struct registration *registration = container_of(program, struct registration, program);

	if (!ids_in_use(&registration->processes) && !ids_in_use(&program->endpoints) &&
	    !registration->link.next)
		list_append(&finished, &registration->link);
}

/* An index is not used again until the fast path has let go of the old arena. */
bool registry_collect(void)
{
	list_for_each(registration, &finished, struct registration, link) {
		registration->forget_ticket =
			supervisor_send(LINK_FORGET, registration->program.index, 0, NULL);
		list_remove(&registration->link);
		list_append(&forgotten, &registration->link);
	}
	list_for_each(registration, &forgotten, struct registration, link) {
		if (!supervisor_has_read(registration->forget_ticket))
			break;
		list_remove(&registration->link);
		free_registration(registration);
		if (!ids_in_use(&programs))
			malloc_trim(0);
	}
	return !list_is_empty(&forgotten);
}

uint64_t registry_trim(uint64_t now)
{
	static uint64_t due = NEVER;
	static uint32_t looks_left;

	if (now >= due) {
		for (uint32_t index = 1; index <= programs.highest; index++) {
			struct registration *registration = id_owner(&programs, index);

			if (registration)
				stack_trim(&acceld.stack, &registration->program);
		}
		looks_left--;
		due = NEVER;
	}
	/* It takes two looks to find a pool quiet after the connections have gone. */
	if (ids_in_use(&acceld.stack.flows) > 2 * TRIM_CHUNKS)
		looks_left = 2;
	if (looks_left && due == NEVER)
		due = now + TRIM_INTERVAL;
	return due;
}

int registry_new_doorbell(struct registration *registration, uint32_t channel)
{
	bool is_new = doorbells_get(&registration->channels, channel) < 0;
	char path[32];
	int ends[2], theirs;

	if (channel >= MAX_CHANNELS)
		return -EINVAL;
	/* Each costs both daemons a descriptor, and connections need theirs. */
	if (is_new && doorbell_count >= acceld.descriptor_limit / 8)
		return -EMFILE;
	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return -errno;
	/* One descriptor for both ends, since the program rings its own doorbell too. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", ends[0]);
	theirs = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
	close(ends[0]);
	if (theirs < 0) {
		close(ends[1]);
		return -EMFILE;
	}
	if (!doorbells_set(&registration->channels, channel, ends[1])) {
		close(theirs);
		return -ENOMEM;
	}
	doorbell_count += is_new;
	send_doorbell(registration, channel);
	return theirs;
}

void registry_wake(struct program *program, uint32_t channel, enum channel_sleep how)
{
	struct registration *registration = container_of(program, struct registration, program);

	wake_channel(program->arena, channel, how, doorbells_get(&registration->channels, channel));
}
