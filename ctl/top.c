/* accelctl top: rates of traffic by program, from the difference between two samples. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/log.h"
#include "ctl/commands.h"
#include "ctl/names.h"
#include "ctl/reports.h"
#include "ctl/table.h"

#define CLEAR_SCREEN "\033[H\033[J"
/*
 * The lines of the screen that show no program: the titles, the row of totals, and the cursor's
 * line.
 */
#define OTHER_LINES 3u

enum {
	COUNT,
	INTERVAL
};

struct rates {
	const struct program_entry *program; /* NULL for the daemon as a whole */
	uint64_t connections;
	double rx_bytes, tx_bytes, opened;
};

struct screen {
	struct rates all, *each;
	size_t count;
};

static double rate_of(const char *name, struct stat_list before, struct stat_list after,
		      double seconds)
{
	return (double)(stat_value(after, name) - stat_value(before, name)) / seconds;
}

static struct rates rates_between(struct stat_list before, struct stat_list after, double seconds)
{
	return (struct rates){
		.connections = stat_value(after, STAT(connections)),
		.rx_bytes = rate_of(STAT(rx_bytes), before, after, seconds),
		.tx_bytes = rate_of(STAT(tx_bytes), before, after, seconds),
		.opened = rate_of(STAT(connections_opened), before, after, seconds),
	};
}

/* The statistics of program @number in @sample. A program that has attached since then has none. */
static struct stat_list stats_in_sample(const struct sample *sample, uint64_t number)
{
	static const struct stat_record none;

	listing_for_each(struct program_entry, program, &sample->programs) {
		if (program->entry.program == number)
			return stats_of_program(program);
	}
	return (struct stat_list){ &none, &none };
}

static int busiest_first(const void *left, const void *right)
{
	const struct rates *a = left, *b = right;
	double more = (a->rx_bytes + a->tx_bytes) - (b->rx_bytes + b->tx_bytes);

	if (more != 0)
		return more > 0 ? -1 : 1;
	return a->program->entry.program < b->program->entry.program ? -1 : 1;
}

static void add_row(struct table *table, const struct rates *rates)
{
	const struct program_entry *program = rates->program;

	if (program)
		table_cell(table, "%" PRIu64, program->entry.program);
	else
		table_cell(table, "all");
	table_amount(table, rates->rx_bytes);
	table_amount(table, rates->tx_bytes);
	table_amount(table, rates->opened);
	table_cell(table, "%" PRIu64, rates->connections);
	table_cell(table, "%s", program ? name_of_user(program->entry.user) : "");
	table_pids(table, program ? pids_of(program) : NULL,
		   program ? program->entry.pid_count : 0);
	table_cell(table, "%s", program ? program->entry.name : "");
}

static void add_rows(struct table *table, const void *context)
{
	const struct screen *screen = context;

	add_row(table, &screen->all);
	for (size_t i = 0; i < screen->count; i++)
		add_row(table, &screen->each[i]);
}

static void write_rates(struct writer *out, const struct rates *rates)
{
	write_decimal(out, "rx_bytes_per_second", rates->rx_bytes);
	write_decimal(out, "tx_bytes_per_second", rates->tx_bytes);
	write_decimal(out, "opened_per_second", rates->opened);
	write_number(out, "connections", (int64_t)rates->connections);
}

static void write_screen(FILE *file, const struct screen *screen, double seconds)
{
	struct writer out = { file, true };

	write_begin(&out);
	write_decimal(&out, "seconds", seconds);
	write_rates(&out, &screen->all);
	write_list(&out, "programs");
	for (const struct rates *rates = screen->each; rates < screen->each + screen->count;
	     rates++) {
		write_row(&out);
		listing_write_owner(&out, &rates->program->entry, pids_of(rates->program));
		write_rates(&out, rates);
		write_row_end(&out);
	}
	write_list_end(&out);
	write_end(&out);
}

/*
 * acceld's `connections` without the half-open ones and TIME_WAIT, which the programs' own gauges
 * leave out too, and with the direct ones, which they include.
 */
static uint64_t synchronized_connections(struct stat_list stats)
{
	return stat_value(stats, STAT(connections)) + stat_value(stats, STAT(connections_direct)) -
	       stat_value(stats, STAT(connections_half_open)) -
	       stat_value(stats, STAT(connections_time_wait));
}

bool top_report(FILE *file, const struct sample *before, const struct sample *after, size_t most,
		bool json)
{
	static const struct column columns[] = {
		{ "PROGRAM", true },
		{ "RX-BYTES/S", true },
		{ "TX-BYTES/S", true },
		{ "OPENED/S", true },
		{ "CONNS", true },
		{ "USER" },
		{ "PIDS" },
		{ "NAME" },
	};
	double seconds = (double)max_of(after->time - before->time, UINT64_C(1)) / SECOND;
	struct screen screen = {
		rates_between(stats_of_reply(&before->daemon), stats_of_reply(&after->daemon),
			      seconds),
		calloc(1 + after->programs.size / sizeof(struct program_entry),
		       sizeof(struct rates)),
	};

	if (!screen.each)
		return fail("out of memory; raise this process's limits");
	screen.all.connections = synchronized_connections(stats_of_reply(&after->daemon));
	listing_for_each(struct program_entry, program, &after->programs) {
		screen.each[screen.count] =
			rates_between(stats_in_sample(before, program->entry.program),
				      stats_of_program(program), seconds);
		screen.each[screen.count++].program = program;
	}
	qsort(screen.each, screen.count, sizeof(*screen.each), busiest_first);
	screen.count = min_of(screen.count, most);
	if (json)
		write_screen(file, &screen, seconds);
	else
		table_print(file, columns, ARRAY_SIZE(columns), add_rows, &screen);
	free(screen.each);
	return true;
}

static bool read_interval(const char *text, uint64_t *interval)
{
	double seconds;
	char *end;

	if (!text)
		return true;
	seconds = strtod(text, &end);
	if (*end || !(seconds >= 0.01 && seconds <= 86400))
		return fail("cannot use '%s' for --interval; give seconds from 0.01 to 86400",
			    text);
	*interval = (uint64_t)(seconds * SECOND);
	return true;
}

/* Returns how many programs there is room for. */
static size_t begin_screen(bool json, bool first)
{
	struct winsize window;

	if (json)
		return SIZE_MAX;
	if (!isatty(STDOUT_FILENO) || !strcmp(getenv("TERM") ?: "dumb", "dumb")) {
		fputs(first ? "" : "\n", stdout);
		return SIZE_MAX;
	}
	fputs(CLEAR_SCREEN, stdout);
	if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) || window.ws_row <= OTHER_LINES)
		return SIZE_MAX;
	return window.ws_row - OTHER_LINES;
}

static int run(const struct invocation *call)
{
	uint64_t count = UINT64_MAX, interval = SECOND;
	struct sample before = { 0 }, after;
	struct daemon_link link;
	bool well;

	if (!command_number(call, COUNT, 1, INT64_MAX, &count) ||
	    !read_interval(call->values[INTERVAL], &interval))
		return EXIT_USAGE;
	/* Buffer the output: a screen that is sent in one write does not flicker. */
	setvbuf(stdout, NULL, _IOFBF, 0);
	well = ask_open(&link, call->socket) && sample_take(&link, &before);
	for (uint64_t shown = 0; well && shown < count; shown++) {
		const struct timespec due = to_timespec(before.time + interval);

		while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL) == EINTR)
			continue;
		well = sample_take(&link, &after) &&
		       top_report(stdout, &before, &after, begin_screen(call->json, !shown),
				  call->json) &&
		       !fflush(stdout);
		free(before.programs.bytes);
		before = after;
	}
	free(before.programs.bytes);
	ask_close(&link);
	return well ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command top_command = {
	.name = "top",
	.summary = "each program's traffic a second, busiest first",
	.details = "On a terminal each report replaces the last, until Ctrl-C. With --json each is\n"
		   "one line. Users other than root see only their own programs.",
	.options = {
		[COUNT] = { "--count", "-c", "N", "stop after this many reports" },
		[INTERVAL] = { "--interval", "-i", "SECONDS", "between reports: 1 by default" },
	},
	.run = run,
	.has_json = true,
};
