/*
 * accelctl status: one line on acceld, one for each interface that it does not serve, and an exit
 * status that says whether it can serve.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "common/base/log.h"
#include "ctl/ask.h"
#include "ctl/commands.h"
#include "ctl/text.h"

static bool uses_huge_pages(struct stat_list stats)
{
	return stat_value(stats, STAT(huge_pages)) || stat_value(stats, STAT(port_huge_pages));
}

/* Returns -1 for none. */
static int64_t numa_node(struct stat_list stats)
{
	return stat_value(stats, STAT(numa_placed)) ? (int64_t)stat_value(stats, STAT(numa_node))
						    : -1;
}

static void print_json(int daemon, struct stat_list stats, bool ready)
{
	struct writer out = { stdout, true };
	struct interface_report interface;

	write_begin(&out);
	write_flag(&out, "ready", ready);
	write_flag(&out, "link_up", stat_value(stats, STAT(link_up)) != 0);
	write_number(&out, "numa_node", numa_node(stats));
	write_flag(&out, "huge_pages", uses_huge_pages(stats));
	write_list(&out, "interfaces");
	for (uint32_t id = 0; ask_try_interface(daemon, id, &interface); id++) {
		write_row(&out);
		write_name(&out, "name", interface.name);
		write_flag(&out, "served", interface.is_proven != 0);
		write_string(&out, "why", interface.why);
		write_row_end(&out);
	}
	write_list_end(&out);
	write_end(&out);
}

static void print_text(int daemon, struct stat_list stats)
{
	struct interface_report interface;
	char node[24] = "none";

	if (numa_node(stats) >= 0)
		snprintf(node, sizeof(node), "%" PRId64, numa_node(stats));
	printf("ready: %s, %" PRIu64 " programs, %" PRIu64 " listeners, %" PRIu64
	       " connections, %" PRIu64 " direct; NUMA node: %s; huge pages: %s\n",
	       stat_value(stats, STAT(link_up)) ? "link up"
						: "no link, so only connections inside this host",
	       stat_value(stats, STAT(programs)), stat_value(stats, STAT(listeners)),
	       stat_value(stats, STAT(connections)), stat_value(stats, STAT(connections_direct)),
	       node, uses_huge_pages(stats) ? "in use" : "none");
	for (uint32_t id = 0; ask_try_interface(daemon, id, &interface); id++) {
		if (interface.why[0])
			printf("%s is left to the kernel: %s\n", interface.name, interface.why);
		else if (!interface.is_proven)
			printf("%s will be served once a TCP segment has reached accel there\n",
			       interface.name);
	}
}

static bool print_status(int daemon, const union reply *reply, bool json)
{
	int result = reply->message.result;

	if (json)
		print_json(daemon, stats_of_reply(reply), !result);
	if (result == -ESHUTDOWN)
		return fail("acceld is drained or stopping; 'accelctl resume' ends a drain");
	if (result)
		return fail("acceld runs, but its fast path does not; look at its log");
	if (!json)
		print_text(daemon, stats_of_reply(reply));
	return true;
}

static int run(const struct invocation *call)
{
	struct daemon_link link;
	union reply reply;
	bool ready = ask_open(&link, call->socket) && ask_stats(&link, &reply) &&
		     print_status(link.fd, &reply, call->json);

	ask_close(&link);
	return ready ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command status_command = {
	.name = "status",
	.summary = "exit 0 if acceld can serve",
	.run = run,
	.has_json = true,
};
