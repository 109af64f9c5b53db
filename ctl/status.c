/* accelctl status: one line on acceld, and an exit status that says whether it can serve. */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "ctl/ask.h"
#include "ctl/commands.h"

static bool print_status(const union reply *reply, bool json)
{
	const struct stat_list stats = stats_of_reply(reply);
	int result = reply->message.result;
	bool huge = stat_value(stats, STAT(huge_pages)) || stat_value(stats, STAT(port_huge_pages));
	char node[24];

	snprintf(node, sizeof(node), "%s", json ? "null" : "none");
	if (stat_value(stats, STAT(numa_placed)))
		snprintf(node, sizeof(node), "%" PRIu64, stat_value(stats, STAT(numa_node)));
	if (json)
		printf("{\"ready\": %s, \"link_up\": %s, \"numa_node\": %s, \"huge_pages\": %s}\n",
		       result ? "false" : "true",
		       stat_value(stats, STAT(link_up)) ? "true" : "false", node,
		       huge ? "true" : "false");
	if (result == -ESHUTDOWN)
		return fail("acceld is drained or stopping; 'accelctl resume' ends a drain");
	if (result)
		return fail("acceld runs, but its fast path does not; look at its log");
	if (!json)
		printf("ready: %s, %" PRIu64 " programs, %" PRIu64 " listeners, %" PRIu64
		       " connections, %" PRIu64 " direct; NUMA node: %s; huge pages: %s\n",
		       stat_value(stats, STAT(link_up))
			       ? "link up"
			       : "no link, so only connections inside this host",
		       stat_value(stats, STAT(programs)), stat_value(stats, STAT(listeners)),
		       stat_value(stats, STAT(connections)),
		       stat_value(stats, STAT(connections_direct)), node, huge ? "in use" : "none");
	return true;
}

static int run(const struct invocation *call)
{
	union reply reply;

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
