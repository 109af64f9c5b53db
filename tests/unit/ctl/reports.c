/* accelctl's command lines, and what it prints of made-up listings. */
#include "ctl/reports.h"

#include <stdlib.h>

#include "ctl/commands.h"
#include "slowpath/control/statistics.h"
#include "tests/unit/rig/host.h"

#define REPLACED "\xef\xbf\xbd"
/* No user has it, so the number is the name. */
#define USER 4000000001u

static char *text;
static FILE *file;
static size_t text_size;

static FILE *page(void)
{
	free(text);
	require((file = open_memstream(&text, &text_size)));
	return file;
}

#define PRINT(call) ((call), fclose(file))

static void assert_printed(const char *wanted)
{
	if (!strstr(text, wanted))
		fail_msg("no '%s' in:\n%s", wanted, text);
}

static struct {
	struct program_entry program;
	int32_t pids[6];
	struct stat_record stats[2]; /* an unused one has an empty name */
} programs[2][2];

/* Makes the daemon's reply in @sample what acceld sends, with every value zero. */
static struct stat_record *add_daemon_stats(struct sample *sample)
{
	struct stat_record *records = (struct stat_record *)sample->daemon.list;

	for (int id = 0; id < STAT_COUNT; id++)
		records[id] = statistics_record(id, 0);
	sample->daemon.message.length = STAT_COUNT * sizeof(*records);
	return records;
}

static struct sample sample_of(uint32_t which, uint32_t count, const char *name)
{
	memset(programs[which], 0, sizeof(programs[which]));
	for (uint32_t i = 0; i < count; i++) {
		struct listing_entry *entry = &programs[which][i].program.entry;

		*entry = (struct listing_entry){ 7 + i, sizeof(programs[0][0]), 5, USER };
		programs[which][i].program.stat_count = ARRAY_SIZE(programs[0][0].stats);
		snprintf(entry->name, sizeof(entry->name), "%s", name);
		for (int32_t nth = 0; nth < 5; nth++)
			programs[which][i].pids[nth] = 11 + nth;
	}
	return (struct sample){ .programs = { (uint8_t *)programs[which],
					      count * sizeof(programs[0][0]) } };
}

TEST(a_name_stays_text_in_each_form)
{
	static const char *const cases[][4] = {
		/* The name; in a table; in JSON; as a label. */
		{ "a\"b\\c\nd", "a\"b\\x5cc\\x0ad", "a\\u0022b\\u005cc\\u000ad",
		  "a\\\"b\\\\c\\nd" },
		{ "\033[2J%n\177", "\\x1b[2J%n\\x7f", "\\u001b[2J%n\\u007f",
		  REPLACED "[2J%n" REPLACED },
		{ "\xc3\xa9\xf0\x9f\x90\x8d", "\\xc3\\xa9\\xf0\\x9f\\x90\\x8d",
		  "\\u00e9\\ud83d\\udc0d", "\xc3\xa9\xf0\x9f\x90\x8d" },
		/* A terminal's CSI; cut short; overlong; a surrogate; beyond Unicode. */
		{ "\xc2\x9b", "\\xc2\\x9b", "\\u009b", REPLACED },
		{ "\xffx\xe2\x82", "\\xffx\\xe2\\x82", "\\ufffdx\\ufffd\\ufffd",
		  REPLACED "x" REPLACED REPLACED },
		{ "\xc0\xa2", "\\xc0\\xa2", "\\ufffd\\ufffd", REPLACED REPLACED },
		{ "\xed\xa0\x80", "\\xed\\xa0\\x80", "\\ufffd\\ufffd\\ufffd",
		  REPLACED REPLACED REPLACED },
		{ "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80", "\\ufffd\\ufffd\\ufffd\\ufffd",
		  REPLACED REPLACED REPLACED REPLACED },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct sample sample = sample_of(0, 1, cases[i][0]);
		char wanted[128];

		PRINT(programs_report(page(), &sample.programs, false));
		snprintf(wanted, sizeof(wanted), "  %s\n", cases[i][1]);
		assert_printed(wanted);
		PRINT(programs_report(page(), &sample.programs, true));
		snprintf(wanted, sizeof(wanted), "\"name\": \"%s\", ", cases[i][2]);
		assert_printed(wanted);
		PRINT(metrics_report(page(), &sample));
		snprintf(wanted, sizeof(wanted), "{program=\"7\",name=\"%s\",user=\"%u\"} 0\n",
			 cases[i][3], USER);
		assert_printed(wanted);
	}
}

TEST(every_reason_in_the_table_is_reported_for_a_program)
{
	struct sample sample = sample_of(0, 1, "p");
	uint32_t reasons = 0;

	for (int id = 0; id < STAT_COUNT; id++) {
		const struct stat_record record = statistics_record(id, 3);
		const char *left = stat_reason(&record, "kernel_"),
			   *moved = stat_reason(&record, "handed_back_");
		char wanted[256];

		if (!left && !moved)
			continue;
		reasons++;
		programs[0][0].stats[0] = record;
		PRINT(programs_report(page(), &sample.programs, false));
		snprintf(wanted, sizeof(wanted), "  3  %s  %s\n", record.name, record.meaning);
		assert_printed(wanted);
		PRINT(programs_report(page(), &sample.programs, true));
		snprintf(wanted, sizeof(wanted), "\"%s\": {\"%s\": 3}",
			 left ? "left_to_kernel" : "handed_back", left ?: moved);
		assert_printed(wanted);
		PRINT(metrics_report(page(), &sample));
		snprintf(wanted, sizeof(wanted), "user=\"%u\",reason=\"%s\"} 3\n", USER,
			 left ?: moved);
		assert_printed(wanted);
	}
	assert_true(reasons > 2 * REASON_COUNT);
}

TEST(metrics_have_their_types_and_labels)
{
	struct sample sample = { .daemon.message.result = -1 };
	struct stat_record *stats = add_daemon_stats(&sample);

	stats[STAT_rx_bytes].value = UINT64_MAX;
	stats[STAT_connections].value = 4;
	stats[STAT_dropped_checksum].value = 5;
	stats[STAT_cores_limit].value = 2;
	stats[STAT_core1_bytes].value = 6;
	PRINT(metrics_report(page(), &sample));

	assert_printed("\naccel_ready 0\n");
	assert_printed(
		"# TYPE accel_rx_bytes_total counter\naccel_rx_bytes_total 18446744073709551615\n");
	assert_printed("# TYPE accel_connections gauge\naccel_connections 4\n");
	assert_printed("\naccel_dropped_total{reason=\"checksum\"} 5\n");
	assert_printed("\naccel_core_bytes_total{core=\"1\"} 6\n#");
	for (int id = 0; id < STAT_COUNT; id++)
		assert_null(strpbrk(stats[id].meaning, "\\\n"));
}

TEST(top_gives_rates_with_the_busiest_first)
{
	struct sample before = sample_of(0, 1, "p"), after = sample_of(1, 2, "p");

	after.time = 2 * SECOND;
	add_daemon_stats(&after)[STAT_rx_bytes].value = 1999001;
	programs[0][0].stats[0] = statistics_record(STAT_rx_bytes, 5000000);
	programs[1][0].stats[0] = statistics_record(STAT_rx_bytes, 5000500);
	programs[1][1].stats[0] = statistics_record(STAT_tx_bytes, 24690);
	programs[1][1].stats[1] = statistics_record(STAT_connections_opened, 3);

	PRINT(top_report(page(), &before, &after, SIZE_MAX, false));
	assert_string_equal(
		text,
		"PROGRAM  RX-BYTES/S  TX-BYTES/S  OPENED/S  CONNS  USER        PIDS         NAME\n"
		"    all       1.00M           0         0      0  -           -            -\n"
		"      8           0       12.3k      1.50      0  4000000001  11,12,13,+2  p\n"
		"      7         250           0         0      0  4000000001  11,12,13,+2  p\n");
	PRINT(top_report(page(), &before, &after, 1, true));
	assert_printed("\"tx_bytes_per_second\": 12345.000, \"opened_per_second\": 1.500, "
		       "\"connections\": 0}]}\n");
}

TEST(connections_are_shown_as_ss_shows_them)
{
	struct socket_entry sockets[] = {
		{ .tuple.local_port = htons(80), .state = LISTED_LISTENER, .send_queue = 511 },
		{ .tuple = { station_address(1), station_address(2), htons(80), htons(4000) },
		  .state = 8,
		  .receive_queue = 9,
		  .rtt = 1050,
		  .retransmissions = 2 },
	};
	const struct listing listing = { (uint8_t *)sockets, sizeof(sockets) };

	sockets[0].entry = sockets[1].entry =
		(struct listing_entry){ 1, sizeof(*sockets), 0, USER };
	PRINT(connections_report(page(), &listing, false));
	assert_string_equal(text, "STATE       RECV-Q  SEND-Q  LOCAL          PEER             "
				  "RTT-MS  RETRANS  USER        PIDS  NAME\n"
				  "LISTEN           0     511  [::]:80        *                    "
				  " -        0  4000000001  -     -\n"
				  "CLOSE-WAIT       9       0  198.18.0.1:80  198.18.0.2:4000   "
				  "1.050        2  4000000001  -     -\n");
	PRINT(connections_report(page(), &(struct listing){ NULL }, true));
	assert_string_equal(text, "{\"listeners\": [], \"connections\": []}\n");
}

static const struct command launcher = { "launch", .operands = "CMD", .takes_command_line = true };
static const struct command *const commands[] = { &top_command, &metrics_command, &launcher, NULL };
static struct invocation call;

static enum parsed parse(const char *line)
{
	static char copy[128], *argv[16];
	char *rest = copy;
	size_t count = 0;

	snprintf(copy, sizeof(copy), "accelctl%s%s", line[0] ? " " : "", line);
	while ((argv[count] = strsep(&rest, " ")))
		count++;
	call = (struct invocation){ NULL };
	return command_parse(commands, argv, &call);
}

TEST(options_may_stand_on_either_side_of_the_command)
{
	uint64_t count;

	assert_int_equal(parse("--json --socket top top -c 3 --interval=2"), PARSED_COMMAND);
	assert_true(call.json && call.command == &top_command);
	assert_string_equal(call.socket, "top");
	assert_string_equal(call.values[1], "2");
	assert_true(command_number(&call, 0, 1, 3, &count) && count == 3);
	assert_false(command_number(&call, 0, 4, 5, &count));

	assert_int_equal(parse("launch --socket s ls --json --help"), PARSED_COMMAND);
	assert_string_equal(call.operands[2], "--help");
	assert_null(call.operands[3]);
	assert_int_equal(parse("launch -- --json"), PARSED_COMMAND);
	assert_string_equal(call.operands[0], "--json");
	assert_int_equal(parse("top --help nonsense"), PARSED_HELP);
	assert_int_equal(parse("--version"), PARSED_VERSION);
}

TEST(a_bad_command_line_is_refused)
{
	static const char *const lines[] = { "",
					     "--json",
					     "tip",
					     "top top",
					     "top -c",
					     "top --socket",
					     "-c 3 top",
					     "top --counter 3",
					     "metrics --json",
					     "top --cou 3",
					     "top --json=1",
					     "top -x",
					     "top --",
					     "-- top" };
	static const char *const numbers[] = { "top -c -1", "top -c 1x",
					       "top --count=", "top -c 99999999999999999999" };
	uint64_t count;

	for (size_t i = 0; i < ARRAY_SIZE(lines); i++)
		assert_int_equal(parse(lines[i]), PARSED_REFUSED);
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		assert_int_equal(parse(numbers[i]), PARSED_COMMAND);
		assert_false(command_number(&call, 0, 0, UINT64_MAX, &count));
	}
}
