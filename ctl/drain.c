/* accelctl drain and accelctl resume. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/log.h"
#include "ctl/ask.h"
#include "ctl/commands.h"

#define POLL_INTERVAL (10 * MILLISECOND)

static bool set_draining(struct daemon_link *link, bool on)
{
	const struct control_message request = { .op = CONTROL_DRAIN, .id = on };
	union reply reply;

	if (!ask_on(link, request, &reply, NULL))
		return false;
	if (reply.message.result == -EBUSY)
		return fail("acceld is still handing connections back; try again when it has done");
	return !reply.message.result || fail("only root may drain acceld or resume it");
}

static uint64_t growth(const union reply *before, const union reply *after, const char *name)
{
	return stat_value(stats_of_reply(after), name) - stat_value(stats_of_reply(before), name);
}

static int drain(const struct invocation *call)
{
	const struct timespec interval = to_timespec(POLL_INTERVAL);
	union reply before, after;
	struct daemon_link link;
	uint64_t moved, lost;

	if (!ask_open(&link, call->socket) || !ask_stats(&link, &before) ||
	    !set_draining(&link, true))
		return EXIT_FAILURE;
	/* acceld answers nothing while it hands the connections back, however long that takes. */
	ask_set_timeout(&link, NEVER);
	do {
		nanosleep(&interval, NULL);
		if (!ask_stats(&link, &after))
			return EXIT_FAILURE;
	} while (!stat_value(stats_of_reply(&after), STAT(drained)) &&
		 after.message.result == -ESHUTDOWN);
	moved = growth(&before, &after, STAT(connections_handed_back));
	lost = growth(&before, &after, STAT(connections_lost));
	printf(call->json ? "{\"handed_back\": %" PRIu64 ", \"reset\": %" PRIu64 "}\n"
			  : "drained: %" PRIu64 " connections handed to the kernel, %" PRIu64
			    " reset\n",
	       moved, lost);
	return lost ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int resume(const struct invocation *call)
{
	struct daemon_link link;

	return ask_open(&link, call->socket) && set_draining(&link, false) ? EXIT_SUCCESS
									   : EXIT_FAILURE;
}

const struct command drain_command = {
	.name = "drain",
	.summary = "hand every connection to the kernel, and take no new ones",
	.run = drain,
	.details = "acceld stays up, and with --port goes on carrying the kernel's frames.\n"
		   "Exits with 1 if a connection had to be reset. Needs root.",
	.has_json = true,
};

const struct command resume_command = {
	.name = "resume",
	.summary = "accelerate new connections again, after drain",
	.run = resume,
};
