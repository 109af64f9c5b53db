/* accelctl tune: asks acceld where it runs, surveys the machine, and prints the report. */
#include <stdlib.h>

#include "ctl/ask.h"
#include "ctl/commands.h"
#include "ctl/tune.h"

/*
 * The pause between two readings of CPU time: long enough for a busy thread to show in clock ticks.
 */
#define SAMPLE_TIME (250 * MILLISECOND)

static uint64_t let_threads_run(void)
{
	const struct timespec pause = to_timespec(SAMPLE_TIME);
	uint64_t start = clock_now();

	nanosleep(&pause, NULL);
	return max_of(clock_now() - start, SAMPLE_TIME);
}

/* The machine is worth a report even when acceld does not answer. */
static int run(const struct invocation *call)
{
	const char *path = call->socket;
	struct survey survey = { .root = "", .placement.node = NO_NODE };
	union reply counters, where;

	survey.has_daemon =
		ask(path, CONTROL_STATS, &counters) && ask(path, CONTROL_PLACEMENT, &where);
	if (survey.has_daemon) {
		const struct stat_list stats = stats_of_reply(&counters);

		survey.placement = where.message.placement;
		survey.placement.interface[sizeof(survey.placement.interface) - 1] = '\0';
		survey.placement.device[sizeof(survey.placement.device) - 1] = '\0';
		survey.fast_path = (pid_t)stat_value(stats, STAT(fastpath_pid));
		survey.huge_pages = stat_value(stats, STAT(huge_pages));
		survey.port_huge_pages = stat_value(stats, STAT(port_huge_pages));
		survey.steers_by_tc = stat_value(stats, STAT(port_rings));
	}
	survey_take(&survey, let_threads_run);
	tune_report(&survey, stdout, call->json);
	survey_free(&survey);
	return EXIT_SUCCESS;
}

const struct command tune_command = {
	.name = "tune",
	.summary = "advice on interrupts, CPUs and memory; changes nothing",
	.run = run,
	.has_json = true,
};
