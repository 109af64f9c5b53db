#include "ctl/command.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/abi/control.h"
#include "common/base/log.h"

#define SOCKET_NOTE "The socket is $ACCEL_SOCKET, else " DEFAULT_CONTROL_SOCKET "."

static const struct command_option socket_option = { "--socket", NULL, "PATH",
						     "acceld's control socket" };
static const struct command_option json_option = { "--json", NULL, NULL, "write JSON" };

/* If **@words is @option, takes it and its value: "--count 3", "--count=3" or "-c 3". */
static bool take_option(const struct command_option *option, char ***words, const char **value)
{
	const char *word = **words;
	size_t length = strlen(option->name);

	if (option->value && !strncmp(word, option->name, length) && word[length] == '=') {
		*value = word + length + 1;
		return true;
	}
	if (strcmp(word, option->name) != 0 && (!option->brief || strcmp(word, option->brief) != 0))
		return false;
	if (option->value && !(*words)[1])
		return false;
	*value = option->value ? *++*words : "";
	return true;
}

static bool take_any_option(struct invocation *call, char ***words)
{
	const char *none;

	if (take_option(&json_option, words, &none))
		return call->json = true;
	for (int i = 0; call->command && i < MAX_COMMAND_OPTIONS; i++) {
		const struct command_option *option = &call->command->options[i];

		if (option->name && take_option(option, words, &call->values[i]))
			return true;
	}
	return take_option(&socket_option, words, &call->socket);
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
	bool options_ended = false;

	for (char **word = argv + 1; argv[0] && *word; word++) {
		const struct command *command = call->command;

		if (options_ended || (*word)[0] != '-' || !(*word)[1]) {
			if (command ? !command->operands : !(call->command = find(commands, *word)))
				return refuse(command, *word);
			if (command)
				*operand++ = *word;
			options_ended |= command && command->takes_command_line;
		} else if (!strcmp(*word, "--help") || !strcmp(*word, "-h")) {
			return PARSED_HELP;
		} else if (!strcmp(*word, "--version")) {
			return PARSED_VERSION;
		} else if (!strcmp(*word, "--") && command && command->operands) {
			options_ended = true;
		} else if (!take_any_option(call, &word)) {
			return refuse(command, *word);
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
