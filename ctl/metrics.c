/* accelctl metrics: the statistics in the text format of Prometheus, version 0.0.4. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "ctl/commands.h"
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

/* The statistics that each program has a metric for, even while they are zero. */
static const struct program_stat {
	const char *name, *meaning;
	bool is_gauge;
} program_stats[] = {
	{ STAT(listeners), "listening sockets of the program under accel", true },
	{ STAT(connections), "its connections, from the handshake's end to TIME_WAIT", true },
	{ STAT(connections_direct), "of those, ends of direct connections", true },
	{ STAT(connections_opened), "ends of connections that accel has carried for it" },
	{ STAT(rx_bytes), "payload delivered to it" },
	{ STAT(direct_ring_bytes), "of that, read from the rings of direct connections" },
	{ STAT(tx_bytes), "payload sent for it, without retransmissions" },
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

/*
 * Replaces invalid and control characters: a scraper refuses a whole page for one byte that is not
 * UTF-8, and a terminal obeys escapes.
 */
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

static bool is_in_family(const struct stat_record *record)
{
	for (size_t i = 0; i < ARRAY_SIZE(families); i++) {
		if (stat_reason(record, families[i].prefix))
			return true;
	}
	return false;
}

/* For a name such as "core3_bytes", sets *@core to 3 and returns "bytes". Otherwise NULL. */
static const char *split_core_name(const char *name, unsigned long *core)
{
	const size_t lead = strlen("core");
	char *rest;

	if (strncmp(name, "core", lead) != 0 || !isdigit((unsigned char)name[lead]))
		return NULL;
	*core = strtoul(name + lead, &rest, 10);
	return *rest == '_' ? rest + 1 : NULL;
}

/* Writes one metric, labelled by core, for @first and the same statistic of the other cores. */
static void put_cores(FILE *file, struct stat_list stats, const struct stat_record *first,
		      const char *name)
{
	struct metric metric = declare(file, "core_", name, first->is_gauge, first->meaning);
	uint64_t limit = stat_value(stats, STAT(cores_limit));
	unsigned long core;

	for (const struct stat_record *record = stats.begin; record < stats.end; record++) {
		const char *found = split_core_name(record->name, &core);

		if (found && !strcmp(found, name) && (core < limit || record->value))
			fprintf(file, "%s{core=\"%lu\"} %" PRIu64 "\n", metric.name, core,
				record->value);
	}
}

static void put_daemon(FILE *file, const union reply *reply)
{
	const struct stat_list stats = stats_of_reply(reply);
	unsigned long core;
	struct metric metric;

	metric = declare(file, "", "build_info", true, "the release of accelctl, as a label");
	fprintf(file, "%s{version=\"" ACCEL_VERSION "\"} 1\n", metric.name);
	metric = declare(file, "", "ready", true, "1 while acceld can serve");
	fprintf(file, "%s %d\n", metric.name, !reply->message.result);
	for (const struct stat_record *record = stats.begin; record < stats.end; record++) {
		if (is_in_family(record) || split_core_name(record->name, &core))
			continue;
		metric = declare(file, "", record->name, record->is_gauge, record->meaning);
		fprintf(file, "%s %" PRIu64 "\n", metric.name, record->value);
	}
	for (const struct family *family = families; family < families + ARRAY_SIZE(families);
	     family++) {
		metric = declare(file, "", family->name, false, family->meaning);
		for (const struct stat_record *record = stats.begin; record < stats.end; record++) {
			if (stat_reason(record, family->prefix))
				fprintf(file, "%s{reason=\"%s\"} %" PRIu64 "\n", metric.name,
					stat_reason(record, family->prefix), record->value);
		}
	}
	for (const struct stat_record *record = stats.begin; record < stats.end; record++) {
		const char *name = split_core_name(record->name, &core);

		if (name && core == 0)
			put_cores(file, stats, record, name);
	}
}

/*
 * Writes only the reasons that have occurred: thirty series of zeros for each program would cost
 * too much.
 */
static void put_program_reasons(FILE *file, const struct listing *programs,
				const struct family *family)
{
	struct metric metric = declare(file, "program_", family->name, false, family->meaning);

	listing_for_each(struct program_entry, program, programs) {
		const struct stat_list stats = stats_of_program(program);

		for (const struct stat_record *record = stats.begin; record < stats.end; record++) {
			if (stat_reason(record, family->prefix))
				put_program_value(file, &metric, &program->entry,
						  stat_reason(record, family->prefix),
						  record->value);
		}
	}
}

void metrics_report(FILE *file, const struct sample *sample)
{
	put_daemon(file, &sample->daemon);
	for (size_t i = 0; i < ARRAY_SIZE(program_stats); i++) {
		const struct program_stat *stat = &program_stats[i];
		struct metric metric =
			declare(file, "program_", stat->name, stat->is_gauge, stat->meaning);

		listing_for_each(struct program_entry, program, &sample->programs)
			put_program_value(file, &metric, &program->entry, NULL,
					  stat_value(stats_of_program(program), stat->name));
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
