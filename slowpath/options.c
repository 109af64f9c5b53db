/* Reads acceld's settings (settings.h) from the command line and the configuration file. */
#include "slowpath/options.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/base/log.h"
#include "slowpath/config.h"
#include "slowpath/settings.h"

static size_t index_of(const char *name)
{
	return (size_t)(find_setting(name, strlen(name)) - settings);
}

static void print_help(void)
{
	puts("Usage: acceld [OPTION]...\n"
	     "Serves the TCP connections of programs run with LD_PRELOAD=libaccel.so.\n"
	     "With neither --interface nor --port, only connections inside this host.\n"
	     "On SIGHUP it reads its file again. Settings marked * change only with a restart.\n");
	for (size_t i = 0; i < SETTING_COUNT; i++)
		printf("%c --%s %-*s%s\n", settings[i].fixed_to ? '*' : ' ', settings[i].name,
		       30 - (int)strlen(settings[i].name), settings[i].argument, settings[i].help);
	printf("  %-33s%s\n", "--check", "check the settings and exit, starting nothing");
	puts("  --help, --version");
}

/* One pass over the file and the command line. */
struct reading {
	struct options *options;
	const char *path;
	bool check;
	const char *flags[SETTING_COUNT]; /* the last value of each */
	int lines[SETTING_COUNT];	  /* where the file last has it, unless a flag won */
};

/*
 * Whether a limit that names no user stands in a section such as [user alice]. It would seem to
 * apply to that user, but would apply to all.
 */
static bool is_in_user_section(const struct config_line *line)
{
	const char *section = line->section + strspn(line->section, " \t");

	return !strncasecmp(section, "user", 4) && section[4] && strchr(" \t:.", section[4]) &&
	       !strchr(line->value, ':');
}

static const char *set_from_file(void *context, const struct config_line *line)
{
	const struct setting *setting = find_setting(line->name, strlen(line->name));
	struct reading *reading = context;

	if (!setting || !setting->set)
		return "see acceld --help for the settings";
	if (setting->per_user && is_in_user_section(line))
		return "a section selects no user, so drop it and write name = USER: value";
	reading->lines[setting - settings] = line->number;
	return setting->set(reading->options, line->value);
}

/* What next_flag() returns. The values lie above getopt_long()'s own, which are characters. */
enum flag {
	FLAG_END = 256,
	FLAG_BAD, /* the fault has been logged */
	FLAG_HELP,
	FLAG_VERSION,
	FLAG_CHECK,
	FLAG_SETTING, /* plus the index in settings[] */
};

static const struct option *long_options(void)
{
	static struct option table[SETTING_COUNT + 4] = {
		[SETTING_COUNT] = { "help", no_argument, NULL, FLAG_HELP },
		{ "version", no_argument, NULL, FLAG_VERSION },
		{ "check", no_argument, NULL, FLAG_CHECK },
	};

	for (size_t i = 0; i < SETTING_COUNT; i++)
		table[i] = (struct option){ settings[i].name, required_argument, NULL,
					    FLAG_SETTING + (int)i };
	return table;
}

/* getopt_long() accepts abbreviations. acceld does not, since a new flag would break them. */
static bool is_spelt_out(const char *word, const char *name)
{
	return strcspn(word, "=") == strlen("--") + strlen(name);
}

/* Reads one flag, and leaves its value in optarg. Set optind to 0 to start at the first. */
static int next_flag(int argc, char **argv)
{
	const struct option *table = long_options();
	int position = max_of(optind, 1), index = 0, flag;
	const char *word;

	if (position >= argc)
		return FLAG_END;
	word = argv[position];
	flag = getopt_long(argc, argv, "+:h", table, &index);
	if (flag == 'h' && !strcmp(word, "-h"))
		return FLAG_HELP;
	if (flag > FLAG_BAD && is_spelt_out(word, table[index].name))
		return flag;
	if (flag == ':' && is_spelt_out(word, settings[optopt - FLAG_SETTING].name))
		log_line("%s lacks its value; write %s %s", word, word,
			 settings[optopt - FLAG_SETTING].argument);
	else
		log_line("unknown option '%s'; see acceld --help", word);
	return FLAG_BAD;
}

static enum options_result read_arguments(struct reading *reading, int argc, char **argv)
{
	int flag;

	for (optind = 0; (flag = next_flag(argc, argv)) != FLAG_END;) {
		switch (flag) {
		case FLAG_BAD:
			return OPTIONS_BAD;
		case FLAG_HELP:
			print_help();
			return OPTIONS_DONE;
		case FLAG_VERSION:
			puts("acceld " ACCEL_VERSION);
			return OPTIONS_DONE;
		case FLAG_CHECK:
			reading->check = true;
			break;
		default:
			reading->flags[flag - FLAG_SETTING] = optarg;
		}
	}
	reading->path = reading->flags[index_of("config")] ?: DEFAULT_CONFIG;
	return OPTIONS_RUN;
}

static bool set_from_flag(struct options *options, const struct setting *setting, const char *value)
{
	const char *remedy = setting->set(options, value);

	return !remedy || fail("cannot use --%s '%s'; %s", setting->name, value, remedy);
}

static bool apply_flag(struct reading *reading, const struct setting *setting)
{
	struct options *options = reading->options;
	int flag;

	reading->lines[setting - settings] = 0;
	if (setting->clear)
		setting->clear(options);
	else if (!setting->per_user)
		return set_from_flag(options, setting, reading->flags[setting - settings]);
	/* Every flag of this name counts, and not only the last. */
	for (optind = 0; (flag = next_flag(options->argc, options->argv)) != FLAG_END;) {
		if (flag - FLAG_SETTING == setting - settings &&
		    !set_from_flag(options, setting, optarg))
			return false;
	}
	return true;
}

static bool apply_flags(struct reading *reading)
{
	const char *from_environment = getenv("ACCEL_SOCKET"), **flags = reading->flags;
	struct options *options = reading->options;

	if (!flags[index_of("socket")] && from_environment && from_environment[0])
		flags[index_of("socket")] = from_environment;
	/* A device named on the command line replaces the file's, of either kind. */
	if (flags[index_of("interface")]) {
		memset(options->port, 0, sizeof(options->port));
		memset(options->tap, 0, sizeof(options->tap));
	}
	if (flags[index_of("port")])
		settings[index_of("interface")].clear(options);
	for (size_t i = 0; i < SETTING_COUNT; i++) {
		if (flags[i] && settings[i].set && !apply_flag(reading, &settings[i]))
			return false;
	}
	return true;
}

static bool check_together(const struct reading *reading)
{
	int interface = reading->lines[index_of("interface")],
	    port = reading->lines[index_of("port")];
	int tap = reading->lines[index_of("tap")];
	const struct options *options = reading->options;

	if (options->interface_count && options->port[0] && interface && port)
		return fail(
			"%s:%d: interface and port are both set, here and in line %d; choose one",
			reading->path, max_of(interface, port), min_of(interface, port));
	if (options->interface_count && options->port[0])
		return fail("--interface and --port are both set; choose one");
	if (options->tap[0] && !options->port[0] && tap)
		return fail("%s:%d: tap is set without port; add port, or drop tap", reading->path,
			    tap);
	if (options->tap[0] && !options->port[0])
		return fail("--tap is set without --port; add --port, or drop --tap");
	if (options->steers_by_xdp && options->interface_count > 1)
		return fail("steering by xdp takes one interface; name only one, or steer by tc");
	/* Removing a core lowers the number of idle cores by one, which must not add it back. */
	if (options->scaling.remove_above < options->scaling.add_below + 1)
		log_line("cores may come and go under a steady load; set --remove-core-above at "
			 "least 1 higher than --add-core-below");
	return true;
}

static enum options_result read_all(struct options *options, int argc, char **argv, unsigned how)
{
	struct reading reading = { .options = options };
	enum options_result result = read_arguments(&reading, argc, argv);
	enum config_result file;

	if (result != OPTIONS_RUN)
		return result;
	memset(options, 0, sizeof(*options));
	options->argc = argc;
	options->argv = argv;
	settings_set_defaults(options);

	if (reading.flags[index_of("config")])
		how &= ~CONFIG_OPTIONAL;
	file = config_read(reading.path, how, set_from_file, &reading);
	if (file == CONFIG_BAD || !apply_flags(&reading) || !check_together(&reading))
		return OPTIONS_BAD;
	options->has_file = file == CONFIG_READ;
	if (!options->tap[0])
		memcpy(options->tap, DEFAULT_TAP, sizeof(DEFAULT_TAP));
	if (reading.check)
		printf(options->has_file ? "%s: the settings are good\n"
					 : "%s: there is no such file, so the defaults apply\n",
		       reading.path);
	return reading.check ? OPTIONS_DONE : OPTIONS_RUN;
}

enum options_result options_parse(struct options *options, int argc, char **argv)
{
	return read_all(options, argc, argv, CONFIG_OPTIONAL);
}

bool options_reread(struct options *fresh, const struct options *running,
		    struct setting_names *waiting)
{
	/* A file that has gone is more likely an accident than a wish to lift every limit. */
	unsigned how = CONFIG_AGAIN | (running->has_file ? 0 : CONFIG_OPTIONAL);

	if (read_all(fresh, running->argc, running->argv, how) != OPTIONS_RUN)
		return false;
	waiting->text[0] = '\0';
	for (size_t i = 0; i < SETTING_COUNT; i++) {
		size_t from = settings[i].fixed_from, size = settings[i].fixed_to - from;
		size_t length = strlen(waiting->text);

		if (!memcmp((char *)fresh + from, (const char *)running + from, size))
			continue;
		memcpy((char *)fresh + from, (const char *)running + from, size);
		snprintf(waiting->text + length, sizeof(waiting->text) - length, "%s%s",
			 length ? ", " : "", settings[i].name);
	}
	return true;
}
