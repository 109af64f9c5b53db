#include "ctl/command.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/abi/control.h"
#include "common/base/log.h"

#define SOCKET_NOTE "The socket is $ACCEL_SOCKET, else " DEFAULT_CONTROL_SOCKET "."

static const struct command_option socket_option = { "--socket", NULL, "PATH",
						     "acceld's control socket" };
static const struct command_option json_option = { "--json", NULL, NULL, "write JSON" };
static const struct command_option help_option = { "--help", "-h" };
static const struct command_option version_option = { "--version" };

/* The options of every command. Those of one command are numbered from 0, and these follow. */
enum {
	OPTION_SOCKET = MAX_COMMAND_OPTIONS,
	OPTION_JSON,
	OPTION_HELP,
	OPTION_VERSION,
	OPTION_COUNT,
	OPTION_REFUSED = -1,
};

/* Returns NULL for a number that @command, which may be NULL, does not use. */
static const struct command_option *option_numbered(const struct command *command, int number)
{
	static const struct command_option *const common[OPTION_COUNT] = {
		[OPTION_SOCKET] = &socket_option,
		[OPTION_JSON] = &json_option,
		[OPTION_HELP] = &help_option,
		[OPTION_VERSION] = &version_option,
	};

	if (number < MAX_COMMAND_OPTIONS && command && command->options[number].name)
		return &command->options[number];
	return common[number];
}

/*
 * Takes the option at argv[optind] with getopt_long(). Returns its number, with its value in
 * optarg, or OPTION_REFUSED.
 */
static int take_option(const struct command *command, int argc, char **argv)
{
	struct option long_options[OPTION_COUNT + 1] = { 0 }, *next = long_options;
	char letters[2 * OPTION_COUNT + 2] = "+", *letter = letters + 1;
	const char *word = argv[optind];
	int found;

	for (int number = 0; number < OPTION_COUNT; number++) {
		const struct command_option *option = option_numbered(command, number);

		if (!option)
			continue;
		*next++ = (struct option){ option->name + strlen("--"),
					   option->value ? required_argument : no_argument, NULL,
					   number };
		if (option->brief)
			*letter++ = option->brief[1];
		if (option->brief && option->value)
			*letter++ = ':';
	}
	found = getopt_long(argc, argv, letters, long_options, NULL);
	for (int number = 0; number < OPTION_COUNT; number++) {
		const struct command_option *option = option_numbered(command, number);

		if (option && option->brief && found == option->brief[1])
			return number;
		/* An abbreviation is refused, since a later option could make it ambiguous. */
		if (option && found == number && strcspn(word, "=") == strlen(option->name))
			return number;
	}
	return OPTION_REFUSED;
}

/* Returns the number of arguments, and leaves optind at the first. */
static int start_getopt(char **argv)
{
	int argc = 0;

	while (argv[argc])
		argc++;
	/* An optind of 0 resets glibc's parser. The "+" keeps it from reordering the arguments. */
	optind = opterr = 0;
	getopt_long(min_of(argc, 1), argv, "+", NULL, NULL);
	return argc;
}

static const struct command *find(const struct command *const *commands, const char *name)
{
	while (*commands && strcmp((*commands)->name, name) != 0)
		commands++;
	return *commands;
}

static enum parsed refuse(const struct command *command, const char *word)
{
	log_line("cannot use '%s'; see accelctl %s%s--help", word, command ? command->name : "",
		 command ? " " : "");
	return PARSED_REFUSED;
}

enum parsed command_parse(const struct command *const *commands, char **argv,
			  struct invocation *call)
{
	char **operand = call->operands = argv + 1;
	int argc = start_getopt(argv);
	bool options_ended = false;

	/* Which options exist depends on the command, so the other words are taken here, in order.
	 */
	while (optind < argc) {
		const struct command *command = call->command;
		char *word = argv[optind];
		int option;

		if (options_ended || word[0] != '-' || !word[1]) {
			if (command ? !command->operands : !(call->command = find(commands, word)))
				return refuse(command, word);
			if (command)
				*operand++ = word;
			options_ended |= command && command->takes_command_line;
			optind++;
			continue;
		}
		if (!strcmp(word, "--")) {
			if (!command || !command->operands)
				return refuse(command, word);
			options_ended = true;
			optind++;
			continue;
		}
		switch (option = take_option(command, argc, argv)) {
		case OPTION_REFUSED:
			return refuse(command, word);
		case OPTION_HELP:
			return PARSED_HELP;
		case OPTION_VERSION:
			return PARSED_VERSION;
		case OPTION_SOCKET:
			call->socket = optarg;
			break;
		case OPTION_JSON:
			call->json = true;
			break;
		default:
			call->values[option] = optarg ?: "";
		}
	}
	if (!call->command) {
		log_line("no command; try accelctl status, or accelctl --help");
		return PARSED_REFUSED;
	}
	*operand = NULL;
	if (call->json && !call->command->has_json)
		return refuse(call->command, json_option.name);
	return PARSED_COMMAND;
}

void command_list(const struct command *const *commands, FILE *file)
{
	fputs("Usage: accelctl [--socket PATH] [--json] COMMAND\n\n", file);
	for (; *commands; commands++)
		fprintf(file, "  %-13s%s\n", (*commands)->name, (*commands)->summary);
	fputs("\naccelctl COMMAND --help says more of each. --version gives the release.\n", file);
	fputs(SOCKET_NOTE "\n", file);
}

static void describe_option(const struct command_option *option, FILE *file)
{
	char form[64];

	snprintf(form, sizeof(form), "%s%s%s %s", option->brief ?: "  ",
		 option->brief ? ", " : "  ", option->name, option->value ?: "");
	fprintf(file, "  %-26s%s\n", form, option->meaning);
}

void command_help(const struct command *command, FILE *file)
{
	fprintf(file, "Usage: accelctl %s [OPTION]...%s%s\n\n%c%s.\n\n", command->name,
		command->operands ? " " : "", command->operands ?: "",
		toupper((unsigned char)command->summary[0]), command->summary + 1);
	if (command->details)
		fprintf(file, "%s\n\n", command->details);
	for (int i = 0; i < MAX_COMMAND_OPTIONS; i++) {
		if (command->options[i].name)
			describe_option(&command->options[i], file);
	}
	if (command->has_json)
		describe_option(&json_option, file);
	describe_option(&socket_option, file);
	fputs("\n" SOCKET_NOTE "\n", file);
}

bool command_number(const struct invocation *call, int option, uint64_t least, uint64_t most,
		    uint64_t *number)
{
	const char *text = call->values[option];
	char *end;

	if (!text)
		return true;
	errno = 0;
	*number = strtoull(text, &end, 10);
	if (isdigit((unsigned char)text[0]) && !*end && !errno && *number >= least &&
	    *number <= most)
		return true;
	return fail("cannot use '%s' for %s; give a whole number from %" PRIu64 " to %" PRIu64,
		    text, call->command->options[option].name, least, most);
}
