/* Every command of accelctl, in the order of --help. Each is NAME_command, in a file of its own. */
#ifndef ACCEL_COMMANDS_H
#define ACCEL_COMMANDS_H

#include "ctl/command.h"

/* clang-format off */
#define COMMANDS(X) \
	X(run) \
	X(status) \
	X(stats) \
	X(connections) \
	X(programs) \
	X(top) \
	X(metrics) \
	X(capture) \
	X(doctor) \
	X(tune) \
	X(drain) \
	X(resume) \
	X(recover) \
	/* the end */
/* clang-format on */

#define X(name) extern const struct command name##_command;
COMMANDS(X)
#undef X

#endif
