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
	/*
	 * The value of each of command->options: NULL if it was not given, and "" for an option
	 * that takes no value.
	 */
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
	/* from the first operand on, all words belong to another program */
	bool takes_command_line;
};

enum parsed {
	PARSED_REFUSED, /* the reason has been logged */
	PARSED_COMMAND,
	PARSED_HELP, /* help on call->command, or on accelctl if that is NULL */
	PARSED_VERSION,
};

/* @commands ends with NULL. Gathers the operands at the start of @argv. */
enum parsed command_parse(const struct command *const *commands, char **argv,
			  struct invocation *call);

void command_list(const struct command *const *commands, FILE *file);
void command_help(const struct command *command, FILE *file);

/*
 * Parses the value of @option into *@number, which stays as it is if the option was not given. Logs
 * an error and returns false unless it is a number from @least to @most.
 */
bool command_number(const struct invocation *call, int option, uint64_t least, uint64_t most,
		    uint64_t *number);

#endif
