/* accelctl programs: lists the attached programs, and why their sockets went to the kernel. */
#include <inttypes.h>
#include <stdlib.h>

#include "ctl/commands.h"
#include "ctl/names.h"
#include "ctl/reports.h"
#include "ctl/table.h"

/* The statistics of a program that are members of its JSON object. */
static const char *const own_stats[] = { STAT(listeners),	   STAT(connections),
					 STAT(connections_direct), STAT(connections_opened),
					 STAT(rx_bytes),	   STAT(tx_bytes),
					 STAT(direct_ring_bytes) };

static uint64_t total_of(const struct program_entry *program, const char *prefix)
{
	uint64_t total = 0;
	const struct stat_list stats = stats_of_program(program);

	for (const struct stat_record *record = stats.begin; record < stats.end; record++)
		total += stat_reason(record, prefix) ? record->value : 0;
	return total;
}

static void add_programs(struct table *table, const void *context)
{
	const struct listing *programs = context;

	listing_for_each(struct program_entry, program, programs) {
		const struct stat_list stats = stats_of_program(program);

		table_cell(table, "%" PRIu64, program->entry.program);
		table_cell(table, "%s", name_of_user(program->entry.user));
		table_pids(table, pids_of(program), program->entry.pid_count);
		table_cell(table, "%" PRIu64, stat_value(stats, STAT(listeners)));
		table_cell(table, "%" PRIu64, stat_value(stats, STAT(connections)));
		table_cell(table, "%" PRIu64, stat_value(stats, STAT(connections_direct)));
		table_cell(table, "%" PRIu64, stat_value(stats, STAT(connections_opened)));
		table_amount(table, (double)stat_value(stats, STAT(rx_bytes)));
		table_amount(table, (double)stat_value(stats, STAT(tx_bytes)));
		table_cell(table, "%" PRIu64, total_of(program, LEFT_PREFIX));
		table_cell(table, "%" PRIu64, total_of(program, HANDED_BACK_PREFIX));
		table_cell(table, "%s", program->entry.name);
	}
}

static void add_reasons(struct table *table, const void *context)
{
	const struct listing *programs = context;

	listing_for_each(struct program_entry, program, programs) {
		const struct stat_list stats = stats_of_program(program);

		for (const struct stat_record *record = stats.begin; record < stats.end; record++) {
			if (!stat_reason(record, LEFT_PREFIX) &&
			    !stat_reason(record, HANDED_BACK_PREFIX))
				continue;
			table_cell(table, "%" PRIu64, program->entry.program);
			table_cell(table, "%" PRIu64, record->value);
			table_cell(table, "%s", record->name);
			table_cell(table, "%s", record->meaning);
		}
	}
}

static void print_tables(FILE *file, const struct listing *programs)
{
	static const struct column columns[] = {
		{ "PROGRAM", true },
		{ "USER" },
		{ "PIDS" },
		{ "LISTENERS", true },
		{ "CONNS", true },
		{ "DIRECT", true },
		{ "OPENED", true },
		{ "RX-BYTES", true },
		{ "TX-BYTES", true },
		{ "KERNEL", true },
		{ "HANDED-BACK", true },
		{ "NAME" },
	};
	static const struct column reason_columns[] = {
		{ "PROGRAM", true }, { "SOCKETS", true }, { "REASON" }, { "MEANING" }
	};
	uint64_t reasons = 0;

	table_print(file, columns, ARRAY_SIZE(columns), add_programs, programs);
	listing_for_each(struct program_entry, program, programs)
		reasons += total_of(program, LEFT_PREFIX) + total_of(program, HANDED_BACK_PREFIX);
	if (!reasons)
		return;
	fputc('\n', file);
	table_print(file, reason_columns, ARRAY_SIZE(reason_columns), add_reasons, programs);
}

static void write_reasons(struct writer *out, const char *key, const struct program_entry *program,
			  const char *prefix)
{
	const struct stat_list stats = stats_of_program(program);

	write_object(out, key);
	for (const struct stat_record *record = stats.begin; record < stats.end; record++) {
		if (stat_reason(record, prefix))
			write_number(out, stat_reason(record, prefix), (int64_t)record->value);
	}
	write_object_end(out);
}

void programs_report(FILE *file, const struct listing *programs, bool json)
{
	struct writer out = { file, true };

	if (!json) {
		print_tables(file, programs);
		return;
	}
	write_begin(&out);
	write_list(&out, "programs");
	listing_for_each(struct program_entry, program, programs) {
		write_row(&out);
		listing_write_owner(&out, &program->entry, pids_of(program));
		for (size_t i = 0; i < ARRAY_SIZE(own_stats); i++)
			write_number(&out, own_stats[i],
				     (int64_t)stat_value(stats_of_program(program), own_stats[i]));
		write_reasons(&out, "left_to_kernel", program, LEFT_PREFIX);
		write_reasons(&out, "handed_back", program, HANDED_BACK_PREFIX);
		write_row_end(&out);
	}
	write_list_end(&out);
	write_end(&out);
}

static int run(const struct invocation *call)
{
	struct listing programs;
	bool whole = listing_ask(call->socket, CONTROL_PROGRAMS, (struct listing_filter){ 0 },
				 &programs);

	if (whole)
		programs_report(stdout, &programs, call->json);
	free(programs.bytes);
	return whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command programs_command = {
	.name = "programs",
	.summary = "the attached programs, and why their sockets went to the kernel",
	.details = "A program is a process with the children that it has forked. The DIRECT\n"
		   "connections of each process, those inside this host, have a row of their own.\n"
		   "KERNEL counts the sockets that were left to the kernel, and HANDED-BACK the\n"
		   "connections that moved there while open. Users other than root see only their "
		   "own.",
	.run = run,
	.has_json = true,
};
