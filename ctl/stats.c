#include <inttypes.h>
#include <stdlib.h>

#include "ctl/ask.h"
#include "ctl/commands.h"
#include "ctl/figures.h"

static void print_stats(const uint64_t *stats, bool json)
{
	for (int i = 0; i < STAT_COUNT; i++) {
		if (json)
			printf("%s\"%s\": %" PRIu64, i ? ", " : "{", figures[i].name, stats[i]);
		else
			printf("%-24s %14" PRIu64 "  %s\n", figures[i].name, stats[i],
			       figures[i].meaning);
	}
	if (json)
		puts("}");
}

static int run(const struct invocation *call)
{
	struct control_message reply;

	if (!ask(call->socket, CONTROL_STATS, &reply))
		return EXIT_FAILURE;
	print_stats(reply.stats, call->json);
	return EXIT_SUCCESS;
}

const struct command stats_command = {
	.name = "stats",
	.summary = "acceld's counters, with their meanings",
	.run = run,
	.has_json = true,
};
