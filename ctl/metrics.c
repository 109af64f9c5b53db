/* The text format of Prometheus, version 0.0.4. */
#include <inttypes.h>
#include <stdlib.h>

#include "ctl/commands.h"
#include "ctl/figures.h"
#include "ctl/names.h"
#include "ctl/reports.h"

/* Counters that differ only in their reason make one metric, with that as a label. */
static const struct family {
	const char *prefix, *name, *meaning;
	bool by_program;
} families[] = {
	{ LEFT_PREFIX, "left_to_kernel", "sockets left to the kernel, by reason", true },
	{ HANDED_BACK_PREFIX, "handed_back",
	  "connections moved to the kernel while open, by reason", true },
	{ "dropped_", "dropped", "frames dropped, by reason" },
};

static const struct {
	enum stat_id id;
	const char *meaning;
} program_figures[] = {
	{ STAT_listeners, "listening sockets of the program under accel" },
	{ STAT_connections, "its connections, from the handshake's end to TIME_WAIT" },
	{ STAT_connections_opened, "ends of connections that accel has carried for it" },
	{ STAT_rx_bytes, "payload delivered to it" },
	{ STAT_tx_bytes, "payload sent for it, without retransmissions" },
};

struct metric {
	char name[96];
};

static struct metric declare(FILE *file, const char *scope, const char *name, bool is_gauge,
			     const char *meaning)
{
	struct metric metric;

	snprintf(metric.name, sizeof(metric.name), "accel_%s%s%s", scope, name,
		 is_gauge ? "" : "_total");
	fprintf(file, "# HELP %s %s\n# TYPE %s %s\n", metric.name, meaning, metric.name,
		is_gauge ? "gauge" : "counter");
	return metric;
}

/* A scraper refuses a whole page for one byte that is not UTF-8, and a terminal obeys escapes. */
static void put_label_value(FILE *file, const char *text)
{
	while (*text) {
		const char *start = text;
		uint32_t character = name_next_character(&text);

		if (character == '\n')
			fputs("\\n", file);
		else if (character == '\\' || character == '"')
			fprintf(file, "\\%c", (char)character);
		else if (character < ' ' || (character >= 0x7f && character < 0xa0) ||
			 character == REPLACEMENT_CHARACTER)
			fputs("\xef\xbf\xbd", file);
		else
			fwrite(start, 1, (size_t)(text - start), file);
	}
}

/* @reason may be NULL. */
static void put_program_value(FILE *file, const struct metric *metric,
			      const struct listing_entry *entry, const char *reason, uint64_t value)
{
	fprintf(file, "%s{program=\"%" PRIu64 "\",name=\"", metric->name, entry->program);
	put_label_value(file, entry->name);
	fputs("\",user=\"", file);
	put_label_value(file, name_of_user(entry->user));
	if (reason)
		fprintf(file, "\",reason=\"%s", reason);
	fprintf(file, "\"} %" PRIu64 "\n", value);
}

static bool is_in_family(enum stat_id id)
{
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		if (figure_reason(id, families[i].prefix))
			return true;
	}
	return false;
}

static void put_cores(FILE *file, const uint64_t *stats, const char *name, enum stat_id first)
{
	const uint32_t step = STAT_core1_packets - STAT_core0_packets;
	struct metric metric = declare(file, "core_", name, false, figures[first].meaning);

	for (uint32_t core = 0, id = first; id < STAT_COUNT; core++, id += step) {
		if (core < stats[STAT_cores_limit] || stats[id])
			fprintf(file, "%s{core=\"%u\"} %" PRIu64 "\n", metric.name, core,
				stats[id]);
	}
}

static void put_daemon(FILE *file, const struct control_message *reply)
{
	const uint64_t *stats = reply->stats;
	struct metric metric;

	metric = declare(file, "", "build_info", true, "the release of accelctl, as a label");
	fprintf(file, "%s{version=\"" ACCEL_VERSION "\"} 1\n", metric.name);
	metric = declare(file, "", "ready", true, "1 while acceld can serve");
	fprintf(file, "%s %d\n", metric.name, !reply->result);
	for (int id = 0; id < STAT_core0_packets; id++) {
		if (is_in_family(id))
			continue;
		metric = declare(file, "", figures[id].name, figures[id].is_gauge,
				 figures[id].meaning);
		fprintf(file, "%s %" PRIu64 "\n", metric.name, stats[id]);
	}
	for (const struct family *family = families; family < families + ARRAY_SIZE(families);
	     family++) {
		metric = declare(file, "", family->name, false, family->meaning);
		for (int id = 0; id < STAT_COUNT; id++) {
			if (figure_reason(id, family->prefix))
				fprintf(file, "%s{reason=\"%s\"} %" PRIu64 "\n", metric.name,
					figure_reason(id, family->prefix), stats[id]);
		}
	}
	put_cores(file, stats, "packets", STAT_core0_packets);
	put_cores(file, stats, "bytes", STAT_core0_bytes);
}

/* Only those that have occurred: thirty series of zeros for each program would cost too much. */
static void put_program_reasons(FILE *file, const struct listing *programs,
				const struct family *family)
{
	struct metric metric = declare(file, "program_", family->name, false, family->meaning);

	listing_for_each(struct program_entry, program, programs) {
		for (int id = 0; id < STAT_COUNT; id++) {
			if (program->stats[id] && figure_reason(id, family->prefix))
				put_program_value(file, &metric, &program->entry,
						  figure_reason(id, family->prefix),
						  program->stats[id]);
		}
	}
}

void metrics_report(FILE *file, const struct sample *sample)
{
	put_daemon(file, &sample->daemon);
	for (size_t i = 0; i < ARRAY_SIZE(program_figures); i++) {
		enum stat_id id = program_figures[i].id;
		struct metric metric = declare(file, "program_", figures[id].name,
					       figures[id].is_gauge, program_figures[i].meaning);

		listing_for_each(struct program_entry, program, &sample->programs)
			put_program_value(file, &metric, &program->entry, NULL, program->stats[id]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		if (families[i].by_program)
			put_program_reasons(file, &sample->programs, &families[i]);
	}
}

static int run(const struct invocation *call)
{
	struct sample sample = { 0 };
	struct daemon_link link;
	bool whole = ask_open(&link, call->socket) && sample_take(&link, &sample);

	ask_close(&link);
	if (whole)
		metrics_report(stdout, &sample);
	free(sample.programs.bytes);
	return whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command metrics_command = {
	.name = "metrics",
	.summary = "the counters in Prometheus's text format",
	.details =
		"Those of the daemon, and then those of each program. Users other than root see\n"
		"only their own programs.",
	.run = run,
};
