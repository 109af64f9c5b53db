#include <stdlib.h>

#include "ctl/ask.h"
#include "ctl/commands.h"
#include "ctl/tune.h"

/* Long enough for a busy thread to show in clock ticks. */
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
	struct control_message figures_now, where;

	survey.has_daemon =
		ask(path, CONTROL_STATS, &figures_now) && ask(path, CONTROL_PLACEMENT, &where);
	if (survey.has_daemon) {
		survey.placement = where.placement;
		survey.placement.interface[sizeof(where.placement.interface) - 1] = '\0';
		survey.placement.device[sizeof(where.placement.device) - 1] = '\0';
		survey.fast_path = (pid_t)figures_now.stats[STAT_fastpath_pid];
		survey.huge_pages = figures_now.stats[STAT_huge_pages];
		survey.port_huge_pages = figures_now.stats[STAT_port_huge_pages];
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
