/* `drain` and `resume`. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/log.h"
#include "ctl/ask.h"
#include "ctl/commands.h"

#define NAP (10 * MILLISECOND)

static bool set_draining(struct daemon_link *link, bool on)
{
	struct control_message message = { .op = CONTROL_DRAIN, .id = on };

	if (!ask_on(link, &message, NULL, NULL))
		return false;
	if (message.result == -EBUSY)
		return fail("acceld is still handing connections back; try again when it has done");
	return !message.result || fail("only root may drain acceld or resume it");
}

static bool read_stats(struct daemon_link *link, struct control_message *message)
{
	*message = (struct control_message){ .op = CONTROL_STATS };
	return ask_on(link, message, NULL, NULL);
}

static int drain(const struct invocation *call)
{
	const struct timespec nap = to_timespec(NAP);
	struct control_message before, after;
	struct daemon_link link;
	uint64_t moved, lost;

	if (!ask_open(&link, call->socket) || !read_stats(&link, &before) ||
	    !set_draining(&link, true))
		return EXIT_FAILURE;
	/* acceld answers nothing while it moves them. */
	ask_set_timeout(&link, NEVER);
	do {
		nanosleep(&nap, NULL);
		if (!read_stats(&link, &after))
			return EXIT_FAILURE;
	} while (!after.stats[STAT_drained] && after.result == -ESHUTDOWN);
	moved = after.stats[STAT_connections_handed_back] -
		before.stats[STAT_connections_handed_back];
	lost = after.stats[STAT_connections_lost] - before.stats[STAT_connections_lost];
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
