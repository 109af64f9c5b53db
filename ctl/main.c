/* accelctl: the operator's tool. commands.h lists what it can do. */
#include <stdlib.h>

#include "common/abi/control.h"
#include "ctl/commands.h"

static const struct command *const commands[] = {
#define X(name) &name##_command,
	COMMANDS(X) NULL
#undef X
};

int main(int argc UNUSED, char **argv)
{
	struct invocation call = { .socket = getenv("ACCEL_SOCKET") };
	int status = EXIT_SUCCESS;

	switch (command_parse(commands, argv, &call)) {
	case PARSED_REFUSED:
		return EXIT_USAGE;
	case PARSED_VERSION:
		puts("accelctl " ACCEL_VERSION);
		break;
	case PARSED_HELP:
		if (call.command)
			command_help(call.command, stdout);
		else
			command_list(commands, stdout);
		break;
	case PARSED_COMMAND:
		if (!call.socket || !call.socket[0])
			call.socket = DEFAULT_CONTROL_SOCKET;
		status = call.command->run(&call);
		/*
		 * `accelctl status` answers by its exit status, so a failure to write its output
		 * must not change that.
		 */
		if (call.command == &status_command)
			return status;
		break;
	}
	return (fflush(stdout) || ferror(stdout)) && !status ? EXIT_FAILURE : status;
}
