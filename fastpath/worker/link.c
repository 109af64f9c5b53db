/* The fast path's end of common/daemons/link.h, and the doorbells that come through it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/abi/control.h"
#include "common/base/message.h"
#include "common/daemons/pool_guard.h"
#include "fastpath/worker/worker.h"

/*
 * A core checks its epoll set at least this often, in microseconds, even when it expects no event.
 */
#define LONGEST_EVENT_INTERVAL 500

/* An event's data is a program's index, or one of these. */
enum {
	EVENT_LINK = MAX_PROGRAMS,
	EVENT_DOORBELL
};

/* Any core may read acceld's messages. This lock protects that reading and the variables below. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static struct program {
	struct arena *arena;
	int doorbell;
	struct doorbells ready_sets;
	bool ended; /* other cores may still poll it, so it is unmapped in the next pause */
} programs[MAX_PROGRAMS];
static uint32_t programs_end, programs_added;
static _Atomic uint32_t messages_read;
static _Atomic bool needs_pause;

static int fast_doorbell, slow_doorbell;

/*
 * Doorbells are edge-triggered eventfds that are never read: each write makes an event, and a read
 * would only cost time.
 */
static bool watch(struct worker *worker, int fd, uint32_t events, uint32_t tag)
{
	struct epoll_event event = { .events = events | EPOLLET, .data.u32 = tag };

	return !epoll_ctl(worker->epoll_fd, EPOLL_CTL_ADD, fd, &event);
}

static bool receive_rings(struct port_rings *rings, uint32_t count)
{
	struct link_message message;
	struct fd_list fds;

	for (rings->count = 0; rings->count < count; rings->count++) {
		if (message_receive(LINK_FD, &message, sizeof(message), &fds, 0) !=
			    sizeof(message) ||
		    message.op != LINK_RING || fds.count != 2)
			return false;
		if (rings->count)
			close(rings->readers);
		rings->bytes = message.program;
		rings->fds[rings->count] = fds.fds[0];
		rings->readers = fds.fds[1];
	}
	return true;
}

struct daemon_shm *link_start(char devargs[LINK_TEXT_MAX], struct port_rings *rings)
{
	struct link_message message;
	struct fd_list fds;
	struct daemon_shm *shm;

	if (message_receive(LINK_FD, &message, sizeof(message), &fds, 0) != sizeof(message) ||
	    message.version != LINK_VERSION || message.op != LINK_START || fds.count != 3 ||
	    !receive_rings(rings, message.program))
		return NULL;
	memcpy(devargs, message.text, LINK_TEXT_MAX);
	devargs[LINK_TEXT_MAX - 1] = '\0';
	shm = map_shared(fds.fds[0], sizeof(*shm));
	close(fds.fds[0]);
	fast_doorbell = fds.fds[1];
	slow_doorbell = fds.fds[2];
	if (shm)
		store_relaxed(&messages_read, load_relaxed(&shm->messages_done));
	return shm;
}

bool link_join(struct worker *worker)
{
	bool first = !worker->engine.index;

	worker->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	worker->doorbell = first ? fast_doorbell : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	worker->park_timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	return worker->park_timer >= 0 &&
	       watch(worker, worker->doorbell, EPOLLIN, EVENT_DOORBELL) &&
	       (!first || watch(worker, LINK_FD, EPOLLIN, EVENT_LINK));
}

void link_report(enum link_op op, const char *text)
{
	struct link_message message = { .version = LINK_VERSION, .op = op };

	snprintf(message.text, sizeof(message.text), "%s", text);
	message_send(LINK_FD, &message, sizeof(message), NULL, 0);
}

static bool add_program(uint32_t index, const struct fd_list *fds)
{
	struct program *program = &programs[index];

	program->arena = map_shared(fds->fds[0], sizeof(struct arena));
	close(fds->fds[0]);
	program->doorbell = fds->fds[1];
	programs_end = max_of(programs_end, index + 1);
	programs_added++;
	/*
	 * Each core must check the program's mailbox once, and then arm it. An eventfd is always
	 * readable or writable, so watching for both gives each core a first event. Writing to the
	 * eventfd instead could block: the program can fill it, and shares its flags.
	 */
	for (uint32_t core = 0; core < fastpath.steering.engine_count; core++) {
		if (!watch(&fastpath.workers[core], program->doorbell, EPOLLIN | EPOLLOUT, index))
			return false;
	}
	return program->arena;
}

/* Gives each core an event for the program without writing to its doorbell, as in add_program(). */
static void raise_doorbell_event(uint32_t index)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLOUT | EPOLLET, .data.u32 = index };

	for (uint32_t core = 0; programs[index].arena && core < fastpath.steering.engine_count;
	     core++)
		epoll_ctl(fastpath.workers[core].epoll_fd, EPOLL_CTL_MOD, programs[index].doorbell,
			  &event);
}

/*
 * Returns false only for a lack of memory. Any other error is the program's doing, such as a seal
 * added since acceld mapped the file, and costs only the pool file.
 */
static bool add_pool_file(uint32_t index, int fd, uint32_t count)
{
	struct daemon_shm *shm = fastpath.workers[0].engine.shm;
	struct arena *arena = programs[index].arena;
	int error = pool_guard_map(shm, index, arena, fd, count);

	close(fd);
	if (!error)
		rx_allocator_open_pool_file(&shm->rx_allocators[index], arena, count);
	else if (error != -ENOMEM)
		pool_guard_lose(shm, index, arena);
	return error != -ENOMEM;
}

static void forget_program(uint32_t index)
{
	struct program *program = &programs[index];

	for (struct worker *worker = fastpath.workers;
	     worker < fastpath.workers + fastpath.steering.engine_count; worker++) {
		engine_forget_program(&worker->engine, index);
		worker->engine.programs[index].arena = NULL;
		epoll_ctl(worker->epoll_fd, EPOLL_CTL_DEL, program->doorbell, NULL);
	}
	close(program->doorbell);
	doorbells_free(&program->ready_sets);
	pool_guard_forget(index);
	munmap(program->arena, sizeof(struct arena));
	*program = (struct program){ 0 };
}

/*
 * Tells acceld how many messages are done, unless one still needs a pause. acceld reuses a
 * program's index as soon as it sees that its LINK_FORGET is done.
 */
static void acknowledge(struct daemon_shm *shm)
{
	if (!load_relaxed(&needs_pause))
		atomic_store(&shm->messages_done, load_relaxed(&messages_read));
}

bool link_needs_pause(void)
{
	return load_relaxed(&needs_pause);
}

void link_apply_in_pause(void)
{
	for (uint32_t index = 0; load_relaxed(&needs_pause) && index < programs_end; index++) {
		if (programs[index].ended)
			forget_program(index);
	}
	capture_areas_apply();
	store_relaxed(&needs_pause, false);
	acknowledge(fastpath.workers[0].engine.shm);
}

static bool apply(const struct link_message *message, const struct fd_list *fds)
{
	struct program *program = &programs[message->program];

	/*
	 * Map the pool file together with the arena, since the program's flows may have persistent
	 * chunks already.
	 */
	if (message->op == LINK_PROGRAM && fds->count == 2 + !!message->ready_set)
		return add_program(message->program, fds) &&
		       (!message->ready_set ||
			add_pool_file(message->program, fds->fds[2], message->ready_set));
	if (message->op == LINK_POOL && fds->count == 1)
		return add_pool_file(message->program, fds->fds[0], message->ready_set);
	if (message->op == LINK_DOORBELL)
		return doorbells_set(&program->ready_sets, message->ready_set,
				     fds->count ? fds->fds[0] : -1);
	if (message->op == LINK_LOOK) {
		raise_doorbell_event(message->program);
		return true;
	}
	if (message->op == LINK_CAPTURE) {
		capture_areas_request(message->program, message->ready_set,
				      fds->count ? fds->fds[0] : -1);
		store_relaxed(&needs_pause, true);
		return true;
	}
	if (message->op == LINK_FORGET && program->arena) {
		program->ended = true;
		store_relaxed(&needs_pause, true);
	}
	return message->op == LINK_FORGET;
}

static void read_messages(struct engine *engine)
{
	struct link_message message;
	struct fd_list fds;
	ssize_t got;

	while ((got = message_receive(LINK_FD, &message, sizeof(message), &fds, MSG_DONTWAIT)) >
	       0) {
		if (!apply(&message, &fds)) {
			link_report(
				LINK_FAILED,
				"the fast path is out of memory or descriptors; raise its limits");
			exit(EXIT_FAILURE);
		}
		atomic_fetch_add(&messages_read, 1);
	}
	acknowledge(engine->shm);
	if (got != -EAGAIN)
		store_relaxed(&fastpath.stopping, true);
	if (got != -EAGAIN || load_relaxed(&needs_pause))
		link_wake_core(engine, 0);
}

void link_catch_up(struct engine *engine)
{
	struct worker *worker = worker_of(engine);

	ranked_rwlock_wrlock(&lock, RANK_PROGRAM_TABLE);
	read_messages(engine);
	if (worker->programs_seen != programs_added) {
		worker->programs_seen = programs_added;
		for (uint32_t index = 0; index < programs_end; index++)
			engine->programs[index].arena = programs[index].arena;
	}
	ranked_rwlock_unlock(&lock);
}

static void on_doorbell(struct engine *engine, uint32_t program)
{
	if (!engine->programs[program].arena)
		link_catch_up(engine);
	engine_on_doorbell(engine, program);
}

/*
 * Whether an event is likely: some program is not polled and so may ring, or acceld has sent a
 * message.
 */
static bool may_have_rung(const struct engine *engine)
{
	struct daemon_shm *shm = engine->shm;

	return engine->polled_count < load_relaxed(&shm->program_count) ||
	       load_relaxed(&shm->messages_sent) != load_relaxed(&messages_read);
}

void link_check_events(struct worker *worker)
{
	struct epoll_event events[64];
	int count;

	if (worker->engine.now < worker->events_due && !may_have_rung(&worker->engine))
		return;
	worker->events_due = worker->engine.now + LONGEST_EVENT_INTERVAL;
	count = epoll_wait(worker->epoll_fd, events, ARRAY_SIZE(events), 0);
	for (int i = 0; i < count; i++) {
		if (events[i].data.u32 == EVENT_LINK)
			link_catch_up(&worker->engine);
		else if (events[i].data.u32 < MAX_PROGRAMS)
			on_doorbell(&worker->engine, events[i].data.u32);
	}
}

void link_wake_program(struct engine *engine, uint32_t program, uint32_t ready_set,
		       enum ready_set_sleep how)
{
	struct arena *arena = engine->programs[program].arena;
	bool shared = engine->cores > 1;

	/*
	 * In this case @ready_set holds an endpoint's id, so it must not be used to find a
	 * doorbell.
	 */
	if (how == READY_SET_ON_ENDPOINT) {
		if (arena)
			wake_ready_set(arena, ready_set, how, -1);
		return;
	}
	/* The ready set's doorbell may be in a message that we have not read. */
	if (atomic_load(&engine->shm->messages_sent) != load_relaxed(&messages_read))
		link_catch_up(engine);
	if (shared)
		ranked_rwlock_rdlock(&lock, RANK_PROGRAM_TABLE);
	if (arena) {
		handover_offer_to_sleeper(worker_of(engine), program, ready_set);
		wake_ready_set(arena, ready_set, how,
			       doorbells_get(&programs[program].ready_sets, ready_set));
	}
	if (shared)
		ranked_rwlock_unlock(&lock);
}

void link_wake_slow_path(struct engine *engine)
{
	/* acceld may be waiting for this CPU, so allow the next yield. */
	worker_of(engine)->wake_batch.keep_until = 0;
	eventfd_write(slow_doorbell, 1);
}

void link_wake_core(struct engine *engine UNUSED, uint32_t index)
{
	eventfd_write(fastpath.workers[index].doorbell, 1);
}
