/* accelctl stats: prints every counter and gauge that acceld sends. */
#include <inttypes.h>
#include <stdlib.h>

#include "ctl/ask.h"
#include "ctl/commands.h"

static void print_stats(struct stat_list stats, bool json)
{
	if (json)
		putchar('{');
	for (const struct stat_record *record = stats.begin; record < stats.end; record++) {
		if (json)
			printf("%s\"%s\": %" PRIu64, record == stats.begin ? "" : ", ",
			       record->name, record->value);
		else
			printf("%-24s %14" PRIu64 "  %s\n", record->name, record->value,
			       record->meaning);
	}
	if (json)
		puts("}");
}

static int run(const struct invocation *call)
{
	union reply reply;

	if (!ask(call->socket, CONTROL_STATS, &reply))
		return EXIT_FAILURE;
	print_stats(stats_of_reply(&reply), call->json);
	return EXIT_SUCCESS;
}

const struct command stats_command = {
	.name = "stats",
	.summary = "acceld's counters, with their meanings",
	.run = run,
	.has_json = true,
};
