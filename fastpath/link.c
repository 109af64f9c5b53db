/* The fast path's end of common/link.h, and the doorbells that come through it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/control.h"
#include "common/message.h"
#include "fastpath/worker.h"

/* An event's data is a program's index, or one of these. */
enum {
	EVENT_LINK = MAX_PROGRAMS,
	EVENT_DOORBELL
};

/* Doorbells are eventfds that are never read: each write is an edge, and a read costs time. */
static bool watch(struct worker *worker, int fd, uint32_t tag)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET, .data.u32 = tag };

	return !epoll_ctl(worker->events, EPOLL_CTL_ADD, fd, &event);
}

struct core *link_start(struct worker *worker, char devargs[LINK_TEXT_MAX])
{
	struct link_message message;
	struct fd_list fds;
	struct core *core;

	if (message_receive(LINK_FD, &message, sizeof(message), &fds, 0) != sizeof(message) ||
	    message.version != PROTOCOL_VERSION || message.op != LINK_START || fds.count != 3)
		return NULL;
	memcpy(devargs, message.text, LINK_TEXT_MAX);
	devargs[LINK_TEXT_MAX - 1] = '\0';
	core = map_shared(fds.fds[0], sizeof(*core));
	close(fds.fds[0]);
	worker->slow_doorbell = fds.fds[2];
	worker->events = epoll_create1(EPOLL_CLOEXEC);
	if (!watch(worker, LINK_FD, EVENT_LINK) || !watch(worker, fds.fds[1], EVENT_DOORBELL))
		return NULL;
	return core;
}

void link_report(enum link_op op, const char *text)
{
	struct link_message message = { .version = PROTOCOL_VERSION, .op = op };

	snprintf(message.text, sizeof(message.text), "%s", text);
	message_send(LINK_FD, &message, sizeof(message), NULL, 0);
}

static bool add_program(struct worker *worker, uint32_t program, const struct fd_list *fds)
{
	struct tenant *tenant = &worker->engine.tenants[program];

	tenant->arena = map_shared(fds->fds[0], sizeof(struct arena));
	close(fds->fds[0]);
	tenant->doorbell = fds->fds[1];
	/* It may have rung for a fast path that is gone. */
	engine_poll_program(&worker->engine, program);
	return tenant->arena && watch(worker, tenant->doorbell, program);
}

static void forget_program(struct worker *worker, uint32_t program)
{
	struct tenant *tenant = &worker->engine.tenants[program];

	if (!tenant->arena)
		return;
	engine_forget_program(&worker->engine, program);
	epoll_ctl(worker->events, EPOLL_CTL_DEL, tenant->doorbell, NULL);
	close(tenant->doorbell);
	doorbells_free(&tenant->channels);
	munmap(tenant->arena, sizeof(struct arena));
	tenant->arena = NULL;
}

static bool apply(struct worker *worker, const struct link_message *message,
		  const struct fd_list *fds)
{
	if (message->op == LINK_PROGRAM && fds->count == 2)
		return add_program(worker, message->program, fds);
	if (message->op == LINK_DOORBELL && fds->count == 1)
		return doorbells_set(&worker->engine.tenants[message->program].channels,
				     message->channel, fds->fds[0]);
	if (message->op == LINK_FORGET)
		forget_program(worker, message->program);
	return message->op == LINK_FORGET;
}

void link_catch_up(struct engine *engine)
{
	struct worker *worker = worker_of(engine);
	struct link_message message;
	struct fd_list fds;
	ssize_t got;

	while ((got = message_receive(LINK_FD, &message, sizeof(message), &fds, MSG_DONTWAIT)) >
	       0) {
		if (!apply(worker, &message, &fds)) {
			link_report(
				LINK_FAILED,
				"the fast path is out of memory or descriptors; raise its limits");
			exit(EXIT_FAILURE);
		}
		atomic_fetch_add(&engine->core->messages_done, 1);
	}
	if (got != -EAGAIN)
		worker->stopping = true;
}

void link_check_events(struct worker *worker)
{
	struct epoll_event events[64];
	int count = epoll_wait(worker->events, events, ARRAY_SIZE(events), 0);

	for (int i = 0; i < count; i++) {
		if (events[i].data.u32 == EVENT_LINK)
			link_catch_up(&worker->engine);
		else if (events[i].data.u32 < MAX_PROGRAMS)
			engine_poll_program(&worker->engine, events[i].data.u32);
	}
}

void link_wake_program(struct engine *engine, uint32_t program, uint32_t channel,
		       enum channel_sleep how)
{
	struct tenant *tenant = &engine->tenants[program];

	/* The channel's doorbell may be in a message that we have not read. */
	if (atomic_load(&engine->core->messages_sent) != load_relaxed(&engine->core->messages_done))
		link_catch_up(engine);
	if (tenant->arena)
		wake_channel(tenant->arena, channel, how,
			     doorbells_get(&tenant->channels, channel));
}

void link_wake_slow_path(struct engine *engine)
{
	/* acceld may be waiting for this core. */
	worker_of(engine)->turns.keep_until = 0;
	eventfd_write(worker_of(engine)->slow_doorbell, 1);
}
