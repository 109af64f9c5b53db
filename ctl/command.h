/* What a command of accelctl declares, and what it is given. main.c has the table. */
#ifndef ACCEL_COMMAND_H
#define ACCEL_COMMAND_H

#include <stdio.h>

#include "common/base/base.h"

#define EXIT_USAGE 2
#define MAX_COMMAND_OPTIONS 8

struct command_option {
	const char *name;  /* "--count" */
	const char *brief; /* "-c", or NULL */
	const char *value; /* "N", or NULL if it takes none */
	const char *meaning;
};

struct invocation {
	const struct command *command;
	const char *socket;
	bool json;
	/* By place in command->options: NULL if not given, and "" for one that takes no value. */
	const char *values[MAX_COMMAND_OPTIONS];
	char **operands; /* ends with NULL */
};

struct command {
	const char *name;
	const char *summary; /* one line of `accelctl --help` */
	/* Returns the exit status. main() flushes standard output, and fails if it cannot. */
	int (*run)(const struct invocation *call);
	const char *details;  /* paragraphs for `accelctl NAME --help`, or NULL */
	const char *operands; /* as the usage line shows them, or NULL if it takes none */
	struct command_option options[MAX_COMMAND_OPTIONS];
	bool has_json;
	bool takes_command_line; /* all from the first operand on is another program's */
};

enum parsed {
	PARSED_REFUSED, /* and the reason logged */
	PARSED_COMMAND,
	PARSED_HELP, /* on call->command, if that is set */
	PARSED_VERSION,
};

/* @commands ends with NULL. Gathers the operands at the start of @argv. */
enum parsed command_parse(const struct command *const *commands, char **argv,
			  struct invocation *call);

void command_list(const struct command *const *commands, FILE *file);
void command_help(const struct command *command, FILE *file);

/* Leaves *@number alone if the option was not given. Logs why if it is not within the bounds. */
bool command_number(const struct invocation *call, int option, uint64_t least, uint64_t most,
		    uint64_t *number);

#endif
