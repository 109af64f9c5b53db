#include "slowpath/options.h"

#include <ctype.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/control.h"
#include "common/cpus.h"
#include "slowpath/config.h"
#include "slowpath/log.h"

#define DEFAULT_CONFIG "/etc/accel/accel.conf"
#define DEFAULT_TAP "accel0"
#define DEFAULT_GROUP "accel"
#define LONGEST_TIME_WAIT 3600
#define LIST_SEPARATORS ", \t"

/* A setter returns NULL, or what the value should have been. */
typedef const char *setter_fn(struct options *options, const char *value);

static bool copy(char *to, size_t size, const char *value)
{
	return value[0] && (size_t)snprintf(to, size, "%s", value) < size;
}

/* A comma would end the name inside DPDK's device arguments, and the kernel expands a percent. */
static const char *copy_interface_name(char *to, const char *value)
{
	if (copy(to, IFNAMSIZ, value) && !strpbrk(value, ",=%/: \t\n"))
		return NULL;
	return "give an interface name of at most 15 characters";
}

static const char *set_interface(struct options *options, const char *value)
{
	return copy_interface_name(options->interface, value);
}

static const char *set_tap(struct options *options, const char *value)
{
	return copy_interface_name(options->tap, value);
}

static const char *set_port(struct options *options, const char *value)
{
	if (!strncmp(value, "net_af_xdp", strlen("net_af_xdp")))
		return "use --interface for AF_XDP";
	if (copy(options->port, sizeof(options->port), value))
		return NULL;
	return "give a PCI address or a DPDK virtual device, in fewer than 400 characters";
}

/* Only the kernel knows what our cpuset allows, which may be more than our affinity. */
static const char *check_cpus(const cpu_set_t *cpus)
{
	cpu_set_t own;

	if (sched_getaffinity(0, sizeof(own), &own))
		return NULL;
	if (sched_setaffinity(0, sizeof(*cpus), cpus))
		return "none of these CPUs is available, so choose from those that 'lscpu' lists";
	sched_setaffinity(0, sizeof(own), &own);
	return NULL;
}

static const char *set_cpus(struct options *options, const char *value)
{
	options->has_cpus = true;
	if (cpus_parse(&options->cpus, value))
		return check_cpus(&options->cpus);
	return "give a list of CPUs such as 2 or 0,4-7";
}

static const char *set_cc(struct options *options, const char *value)
{
	for (uint32_t id = CONGESTION_DEFAULT + 1; id < CONGESTION_END; id++) {
		if (!strcasecmp(value, congestion_name(id))) {
			options->cc = cc_with_id(id);
			return NULL;
		}
	}
	return "choose cubic, dctcp or timely";
}

static const char *set_socket(struct options *options, const char *value)
{
	if (copy(options->socket, sizeof(options->socket), value))
		return NULL;
	return "give a path of 1 to 107 characters";
}

static const char *set_group(struct options *options, const char *value)
{
	const struct group *group = getgrnam(value);

	options->group = group ? group->gr_gid : (gid_t)-1;
	return group ? NULL : "name a group that exists, or create it with groupadd";
}

static bool read_number(const char *value, double least, double most, double *number)
{
	char *end;

	*number = strtod(value, &end);
	return end != value && !*end && *number >= least && *number <= most;
}

static const char *set_time_wait(struct options *options, const char *value)
{
	double seconds;

	if (!read_number(value, 0, LONGEST_TIME_WAIT, &seconds))
		return "give a number of seconds from 0 to 3600";
	options->time_wait = (uint64_t)(seconds * SECOND);
	return NULL;
}

static const char *set_max_cores(struct options *options, const char *value)
{
	double cores;

	if (!read_number(value, 1, MAX_CORES, &cores) || cores != (uint32_t)cores)
		return "give a whole number from 1 to 8";
	options->scaling.most = (uint32_t)cores;
	return NULL;
}

static const char *read_idle_cores(const char *value, double *cores)
{
	return read_number(value, 0, MAX_CORES, cores) ? NULL
						       : "give a number of cores from 0 to 8";
}

static const char *set_add_below(struct options *options, const char *value)
{
	return read_idle_cores(value, &options->scaling.add_below);
}

static const char *set_remove_above(struct options *options, const char *value)
{
	return read_idle_cores(value, &options->scaling.remove_above);
}

static const char *set_scale_interval(struct options *options, const char *value)
{
	double seconds;

	if (!read_number(value, 0.001, 60, &seconds))
		return "give a number of seconds from 0.001 to 60";
	options->scaling.interval = (uint64_t)(seconds * SECOND);
	return NULL;
}

/* As for chown, a name comes before a number, and a number needs no account. */
static bool find_user(const char *word, uid_t *uid)
{
	const struct passwd *account = getpwnam(word);
	char *end;
	unsigned long long number = strtoull(word, &end, 10);

	*uid = account ? account->pw_uid : (uid_t)number;
	return account || (isdigit((unsigned char)word[0]) && !*end && number < (uid_t)-1);
}

static const char *set_userfaultfd_users(struct options *options, const char *value)
{
	static char remedy[LOGIN_NAME_MAX + 64];
	uint32_t *count = &options->userfaultfd_user_count;

	*count = 0;
	while (*(value += strspn(value, LIST_SEPARATORS))) {
		size_t length = strcspn(value, LIST_SEPARATORS);
		char word[LOGIN_NAME_MAX];

		if (*count == USERFAULTFD_USERS_MAX)
			return "list at most 64 users";
		snprintf(word, sizeof(word), "%.*s", (int)length, value);
		if (length >= sizeof(word) ||
		    !find_user(word, &options->userfaultfd_users[*count])) {
			snprintf(remedy, sizeof(remedy),
				 "there is no user '%s', so give a name that exists or a user id",
				 word);
			return remedy;
		}
		++*count;
		value += length;
	}
	return NULL;
}

static const struct setting {
	const char *name, *argument;
	setter_fn *set; /* NULL for what only the command line can say */
	const char *help;
} settings[] = {
	{ "interface", "IF", set_interface, "share a kernel interface through AF_XDP" },
	{ "port", "DEVARGS", set_port, "own a DPDK port: a PCI address or a virtual device" },
	{ "tap", "NAME", set_tap, "with --port: the kernel's interface to it (" DEFAULT_TAP ")" },
	{ "cpus", "LIST", set_cpus, "the CPUs that the fast path may use (those of acceld)" },
	{ "max-cores", "COUNT", set_max_cores, "the most of them that it uses at once (8)" },
	{ "add-core-below", "IDLE", set_add_below, "add a core when fewer cores are idle (0.2)" },
	{ "remove-core-above", "IDLE", set_remove_above, "remove one when more are idle (1.25)" },
	{ "scale-interval", "SECONDS", set_scale_interval, "over how long that is measured (0.1)" },
	{ "cc", "NAME", set_cc, "congestion control: cubic (the default), dctcp or timely" },
	{ "socket", "PATH", set_socket,
	  "control socket ($ACCEL_SOCKET, " DEFAULT_CONTROL_SOCKET ")" },
	{ "group", "NAME", set_group, "the group whose programs may attach (" DEFAULT_GROUP ")" },
	{ "time-wait", "SECONDS", set_time_wait, "how long TIME_WAIT lasts (60)" },
	{ "userfaultfd-users", "LIST", set_userfaultfd_users,
	  "users whose programs may elide copies (none)" },
	{ "config", "FILE", NULL, "the settings above as name = value (" DEFAULT_CONFIG ")" },
};

static const struct setting *find_setting(const char *name, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		if (strlen(settings[i].name) == length &&
		    !strncasecmp(settings[i].name, name, length))
			return &settings[i];
	}
	return NULL;
}

static void print_help(void)
{
	puts("Usage: acceld [OPTION]...\n"
	     "Serves the TCP connections of programs run with LD_PRELOAD=libaccel.so.\n"
	     "With neither --interface nor --port, only connections inside this host.\n");
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		printf("  --%s %-*s%s\n", settings[i].name, 23 - (int)strlen(settings[i].name),
		       settings[i].argument, settings[i].help);
	puts("  --help, --version");
}

static const char *set_from_file(void *options, const char *name, const char *value)
{
	const struct setting *setting = find_setting(name, strlen(name));

	return setting && setting->set ? setting->set(options, value)
				       : "see acceld --help for the settings";
}

/* Fills @values, by setting, from the command line. */
static enum options_result read_arguments(int argc, char **argv, const char **values)
{
	for (int i = 1; i < argc; i++) {
		const char *word = argv[i], *equals = strchr(word, '=');
		const struct setting *setting = NULL;

		if (!strcmp(word, "--help") || !strcmp(word, "-h")) {
			print_help();
			return OPTIONS_DONE;
		}
		if (!strcmp(word, "--version")) {
			puts("acceld " ACCEL_VERSION);
			return OPTIONS_DONE;
		}
		if (!strncmp(word, "--", 2))
			setting = find_setting(word + 2, strcspn(word + 2, "="));
		if (!setting) {
			log_line("unknown option '%s'; see acceld --help", word);
			return OPTIONS_BAD;
		}
		if (!equals && ++i == argc) {
			log_line("%s lacks its value; write %s %s", word, word, setting->argument);
			return OPTIONS_BAD;
		}
		values[setting - settings] = equals ? equals + 1 : argv[i];
	}
	return OPTIONS_RUN;
}

static bool apply_all(struct options *options, const char **values)
{
#define GIVEN(name) values[find_setting(name, strlen(name)) - settings]
	const char *from_environment = getenv("ACCEL_SOCKET"), *remedy;

	if (!config_read(GIVEN("config") ?: DEFAULT_CONFIG, !GIVEN("config"), set_from_file,
			 options))
		return false;
	if (!GIVEN("socket") && from_environment && from_environment[0])
		GIVEN("socket") = from_environment;
	/* A port named on the command line replaces the file's, of either kind. */
	if (GIVEN("interface"))
		options->port[0] = options->tap[0] = '\0';
	if (GIVEN("port"))
		options->interface[0] = '\0';
#undef GIVEN
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
		if (values[i] && settings[i].set && (remedy = settings[i].set(options, values[i])))
			return fail("cannot use --%s '%s'; %s", settings[i].name, values[i],
				    remedy);
	}
	if (options->interface[0] && options->port[0])
		return fail("--interface and --port are both set; choose one");
	if (options->tap[0] && !options->port[0])
		return fail("--tap is set without --port; add --port, or drop --tap");
	if (!options->tap[0])
		set_tap(options, DEFAULT_TAP);
	/* Removing a core takes a whole idle one away. */
	if (options->scaling.remove_above < options->scaling.add_below + 1)
		log_line("cores may come and go under a steady load; set --remove-core-above at "
			 "least 1 higher than --add-core-below");
	return true;
}

enum options_result options_parse(struct options *options, int argc, char **argv)
{
	const char *values[ARRAY_SIZE(settings)] = { NULL };
	enum options_result result = read_arguments(argc, argv, values);

	if (result != OPTIONS_RUN)
		return result;
	*options = (struct options){ .cc = &cc_cubic,
				     .scaling = { MAX_CORES, 0.2, 1.25, 100 * MILLISECOND },
				     .socket = DEFAULT_CONTROL_SOCKET,
				     .time_wait = 60 * SECOND };
	set_group(options, DEFAULT_GROUP);
	return apply_all(options, values) ? OPTIONS_RUN : OPTIONS_BAD;
}
