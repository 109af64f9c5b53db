/* acceld's settings: how they may be written, which source wins, and what a reload applies. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/options.h"
#include "slowpath/util/units.h"
#include "tests/unit/rig/test.h"

#define PATH "accel.conf"

static struct options options, fresh;
static struct setting_names waiting;
static char folder[64], logged[1024];

void log_line(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(logged, sizeof(logged), format, arguments);
	va_end(arguments);
}

static int enter_folder(void **state UNUSED)
{
	snprintf(folder, sizeof(folder), "/tmp/accel-settings-XXXXXX");
	return unsetenv("ACCEL_SOCKET") || !mkdtemp(folder) || chdir(folder);
}

static int leave_folder(void **state UNUSED)
{
	unlink(PATH);
	return chdir("/") || rmdir(folder);
}

#define FILE_TEST(name) TEST_WITH(name, enter_folder, leave_folder)

static void save_bytes(const char *bytes, size_t length)
{
	FILE *file = fopen(PATH, "we");

	require(file && fwrite(bytes, 1, length, file) == length && !fclose(file));
	logged[0] = '\0';
}

static void save(const char *text)
{
	save_bytes(text, strlen(text));
}

/* The arguments must outlive the call, for a reload. */
#define START(...)                                                                         \
	({                                                                                 \
		static char *argv[] = { "acceld", "--config", PATH, ##__VA_ARGS__, NULL }; \
		options_parse(&options, ARRAY_SIZE(argv) - 1, argv) == OPTIONS_RUN;        \
	})

static bool reload(void)
{
	return options_reread(&fresh, &options, &waiting);
}

static void assert_logged(const char *part)
{
	if (!strstr(logged, part))
		fail_at(__FILE__, __LINE__, "'%s' lacks '%s'", logged, part);
}

struct spelling {
	const char *text;
	uint64_t value; /* 0 if it must be refused */
};

static void check_spellings(bool (*read)(const char *, uint64_t *), const struct spelling *at)
{
	for (; at->text; at++) {
		uint64_t value = 0;

		if (read(at->text, &value) != (at->value != 0) || value != at->value)
			fail_at(__FILE__, __LINE__, "'%s' gave %llu", at->text,
				(unsigned long long)value);
	}
}

#define SPELLINGS(read, ...) check_spellings(read, (const struct spelling[]){ __VA_ARGS__, { 0 } })

TEST(sizes)
{
	SPELLINGS(units_size, { "65536", 65536 }, { "64M", 64 << 20 }, { "64 MiB", 64 << 20 },
		  { "64mb", 64 << 20 }, { "64\tMi", 64 << 20 }, { "1.5 G", 3 << 29 },
		  { "010k", 10240 }, { "2T", UINT64_C(2) << 40 }, { "100 bytes", 100 }, { "" },
		  { "M" }, { "." }, { "-1M" }, { "1,5G" }, { "1e3" }, { "0x10" }, { "inf" },
		  { "64 Mbit" }, { "64 iB" }, { "64M 1" }, { "1 000" }, { "99999999T" }, { "50%" });
}

TEST(rates)
{
	SPELLINGS(units_rate, { "100 Mbit/s", 12500000 }, { "100MBIT", 12500000 },
		  { "100 Mbps", 12500000 }, { "100 Mb/s", 12500000 }, { "64 kbps", 8000 },
		  { "2.5 Gbit / s", 312500000 }, { "10 MiB/s", 10 << 20 }, { "10mib/S", 10 << 20 },
		  { "10 MB/s", 10 << 20 }, { "9000 bytes/s", 9000 }, { "100M" }, { "100000" },
		  { "100 mbps" }, { "100 MBPS" }, { "10 mb/s" }, { "10 MB" }, { "1 Mbit/h" },
		  { "" });
}

TEST(counts)
{
	SPELLINGS(units_count, { "10000", 10000 }, { "010", 10 }, { "1.000" }, { "1,000" },
		  { "10k" }, { "-1" }, { "" }, { "99999999999999999999" });
}

FILE_TEST(names_and_times_are_read_as_people_write_them)
{
	const char *texts[] = { "time-wait=1.5",
				"\xc2\xa0time-wait\xc2\xa0=\xc2\xa0"
				"1.5\xc2\xa0s",
				"Time_Wait : 1.5 s",
				"TIME WAIT\t=\t1500ms",
				"timewait = '1.5'\r\n",
				"\xef\xbb\xbf"
				"time-wait = 0.025 min" };

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		save(texts[i]);
		assert_true(START());
		assert_int_equal(options.time_wait, 1500 * MILLISECOND);
		assert_string_equal(logged, "");
	}
}

FILE_TEST(unusual_spellings_are_understood)
{
	save("[user root]\ninterface = eth0\nINTERFACE: eth1,eth0  eth2 ; all count\n"
	     "[]\n  cc = \"DCTCP\"\ntime-wait = 0x1p1\nsocket = /run/a#b;c\n"
	     "userfaultfd-users = 7\nuserfaultfd-users = root,\t8\ngroup = root");
	assert_true(START());
	assert_int_equal(options.interface_count, 3);
	assert_string_equal(options.interfaces[1], "eth1");
	assert_string_equal(options.interfaces[2], "eth2");
	assert_int_equal(options.cc->id, CONGESTION_DCTCP);
	assert_int_equal(options.time_wait, 2 * SECOND);
	assert_string_equal(options.socket, "/run/a#b;c");
	assert_int_equal(options.policy.userfaultfd_user_count, 2);
	assert_int_equal(options.policy.userfaultfd_users[1], 8);
	assert_int_equal(options.group, 0);
}

FILE_TEST(interfaces_in_flags_add_up_and_replace_those_in_the_file)
{
	save("interface = eth0 eth1 eth2");
	assert_true(START("--interface", "eth2", "--interface", "wg0"));
	assert_int_equal(options.interface_count, 2);
	assert_string_equal(options.interfaces[0], "eth2");
	assert_string_equal(options.interfaces[1], "wg0");
	assert_false(options.steers_by_xdp);
}

FILE_TEST(text_that_a_line_hides_is_refused)
{
	save("cc = timely\n# old Mac\rcc = dctcp\r");
	assert_false(START());
	assert_logged(PATH ":2: a carriage return alone");
}

FILE_TEST(a_bad_flag_is_named)
{
	char *cases[][2] = {
		{ "--nonsense", "unknown option '--nonsense'; see acceld --help" },
		{ "--inter=eth0", "unknown option '--inter=eth0'" },
		{ "--inter", "unknown option '--inter'" },
		{ "--check=yes", "unknown option '--check=yes'" },
		{ "-hx", "unknown option '-hx'" },
		{ "--", "unknown option '--'" },
		{ "eth0", "unknown option 'eth0'" },
		{ "--cc", "--cc lacks its value; write --cc NAME" },
		{ "--cc=", "cannot use --cc ''" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char *argv[] = { "acceld", "--config", PATH, cases[i][0], NULL };

		save("");
		assert_int_equal(options_parse(&options, 4, argv), OPTIONS_BAD);
		assert_logged(cases[i][1]);
	}
}

FILE_TEST(a_fault_is_named_with_its_line_and_remedy)
{
	const char *cases[][2] = {
		{ "\r\n\r\nuser-memory = 64 MiBs\r\n",
		  ":3: cannot use 'user-memory = 64 MiBs'; give" },
		{ "user-memory = 64", "at least 1M" },
		{ "user-memory = nobody-at-all: 1G", "no user 'nobody-at-all'" },
		{ "user-memory = : 1G", "no user ''" },
		{ "user-memory = root:", "give a size" },
		{ "user-bandwidth = 100M", "bits or bytes" },
		{ "user-bandwidth = 0 bit/s", "from 64 kbit/s" },
		{ "user-connections = 10,000", "digits alone" },
		{ "[user root]\nuser-connections = 5",
		  ":2: cannot use 'user-connections = 5'; a sec" },
		{ "port = a\n\ninterface = b",
		  ":3: interface and port are both set, here and in line 1" },
		{ "steering = ebpf", "choose tc or xdp" },
		{ "steering = xdp\ninterface = a b", "xdp takes one interface" },
		{ "interface = ,", "one or more interfaces" },
		{ "interface = a b/c", "at most 15 characters" },
		{ "interface = a b c d e f g h\ninterface = i j k l m n o p q", "at most 16" },
		{ "#\ntap = a", ":2: tap is set without port" },
		{ "config = other", ":1: cannot use 'config = other'; see acceld --help" },
		{ "cc = cubic\rtime-wait = 1\r", ":1: a carriage return alone" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		save(cases[i][0]);
		assert_false(START());
		assert_logged(cases[i][1]);
	}
	save_bytes("\xff\xfe#\0\n\0", 6);
	assert_false(START());
	assert_logged(":1: it has a zero byte, as UTF-16 does; save the file as UTF-8");
}

#define assert_limit(from, user, kind, value) \
	assert_int_equal(limits_get(&(from).policy.limits, user, LIMIT_##kind), value)

FILE_TEST(limits_are_for_all_unless_a_user_has_its_own)
{
	save("user-memory = root : 1G\nuser-memory = 64M\nuser-memory = 7:NONE\n"
	     "user-bandwidth = 7: 8 Mbit/s\nuser-connections = 7: 1\nuser-connections = 7: 0\n");
	assert_true(START());
	assert_limit(options, 0, MEMORY, 1 << 30);
	assert_limit(options, 7, MEMORY, NO_LIMIT);
	assert_limit(options, 8, MEMORY, 64 << 20);
	assert_limit(options, 7, BANDWIDTH, 1000000);
	assert_limit(options, 0, BANDWIDTH, NO_LIMIT);
	assert_limit(options, 7, CONNECTIONS, 0);
}

FILE_TEST(too_many_users_are_refused)
{
	static char text[32 * (LIMITED_USERS_MAX + 1)];
	char *end = text;

	for (int user = 0; user <= LIMITED_USERS_MAX; user++)
		end += sprintf(end, "user-connections = %d: 5\n", 70000 + user);
	save(text);
	assert_false(START());
	assert_logged(":257: ");
}

FILE_TEST(flags_win_before_and_after_a_reload)
{
	save("cc = dctcp\nport = net_null0\ntap = a\nuser-connections = 1");
	assert_true(START("--cc", "timely", "--interface=eth0", "--user-connections", "5",
			  "--user-connections=7:6"));
	save("cc = cubic\nport = net_null1\ntime-wait = 3\n"
	     "user-connections = 2\nuser-connections = 7: 3\nuser-connections = 8: 4");
	assert_true(reload());
	assert_string_equal(waiting.text, "");
	assert_int_equal(fresh.cc->id, CONGESTION_TIMELY);
	assert_int_equal(fresh.time_wait, 3 * SECOND);
	assert_limit(fresh, 6, CONNECTIONS, 5);
	assert_limit(fresh, 7, CONNECTIONS, 6);
	assert_limit(fresh, 8, CONNECTIONS, 4);
}

FILE_TEST(lines_add_to_a_list_and_flags_replace_it)
{
	const struct address peer = address_from_v4(htonl(0xc0000201));

	save("allow-in = 1 from any\nallow-out = 1 to any\nallow-out = 2 to any\n");
	assert_true(START("--allow-in", "2 from any", "--allow-in=3 from any"));
	assert_true(reload());
	for (uint16_t port = 1; port <= 3; port++) {
		assert_int_equal(allow_has(&fresh.policy.allow_in, htons(port), &peer), port != 1);
		assert_int_equal(allow_has(&fresh.policy.allow_out, htons(port), &peer), port != 3);
	}
}

FILE_TEST(a_reload_keeps_and_names_what_needs_a_restart)
{
	save("interface = eth0\ninterface = eth0\nmax-cores = 2\nuser-memory = 1G\n");
	assert_true(START());
	save("interface = eth0\nmax-cores = 2\n");
	assert_true(reload());
	assert_string_equal(waiting.text, "");
	assert_limit(fresh, 0, MEMORY, NO_LIMIT);

	save("port = net_null0\ncpus = 0-1023\nsocket = /a\nadd-core-below = 0.1\n");
	assert_true(reload());
	assert_string_equal(waiting.text, "interface, port, cpus, max-cores, socket");
	assert_string_equal(fresh.interfaces[0], "eth0");
	assert_string_equal(fresh.port, "");
	assert_false(fresh.has_cpus);
	assert_int_equal(fresh.scaling.most, 2);
	assert_string_equal(fresh.socket, options.socket);
	assert_true(fresh.scaling.add_below < 0.15);
}

FILE_TEST(a_reload_refuses_a_file_that_has_gone_or_is_a_pipe)
{
	save("user-memory = 1G\n");
	assert_true(START());
	require(!unlink(PATH));
	assert_false(reload());
	assert_logged("No such file");
	require(!mkfifo(PATH, 0600));
	assert_false(reload());
	assert_logged("a pipe can be read only once");
}
