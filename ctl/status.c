#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "ctl/ask.h"
#include "ctl/commands.h"

static bool print_status(const struct control_message *message, bool json)
{
	const uint64_t *stats = message->stats;
	bool huge = stats[STAT_huge_pages] || stats[STAT_port_huge_pages];
	char node[24];

	snprintf(node, sizeof(node), "%s", json ? "null" : "none");
	if (stats[STAT_numa_placed])
		snprintf(node, sizeof(node), "%" PRIu64, stats[STAT_numa_node]);
	if (json)
		printf("{\"ready\": %s, \"link_up\": %s, \"numa_node\": %s, \"huge_pages\": %s}\n",
		       message->result ? "false" : "true", stats[STAT_link_up] ? "true" : "false",
		       node, huge ? "true" : "false");
	if (message->result == -ESHUTDOWN)
		return fail("acceld is drained or stopping; 'accelctl resume' ends a drain");
	if (message->result)
		return fail("acceld runs, but its fast path does not; look at its log");
	if (!json)
		printf("ready: %s, %" PRIu64 " programs, %" PRIu64 " listeners, %" PRIu64
		       " connections; NUMA node: %s; huge pages: %s\n",
		       stats[STAT_link_up] ? "link up"
					   : "no link, so only connections inside this host",
		       stats[STAT_programs], stats[STAT_listeners], stats[STAT_connections], node,
		       huge ? "in use" : "none");
	return true;
}

static int run(const struct invocation *call)
{
	struct control_message reply;

	return ask(call->socket, CONTROL_STATS, &reply) && print_status(&reply, call->json)
		       ? EXIT_SUCCESS
		       : EXIT_FAILURE;
}

const struct command status_command = {
	.name = "status",
	.summary = "exit 0 if acceld can serve",
	.run = run,
	.has_json = true,
};
