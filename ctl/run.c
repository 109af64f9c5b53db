/* accelctl run: execs a program, with the shim preloaded. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/log.h"
#include "ctl/ask.h"
#include "ctl/binary.h"
#include "ctl/commands.h"
#include "ctl/shim_path.h"

/* The exit statuses for our own failures, as in env(1). Any other status is the program's. */
#define EXIT_OUR_FAULT 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static bool set_variable(const char *name, const char *value)
{
	return (value && !setenv(name, value, 1)) || fail("no memory for %s", name);
}

/*
 * Puts @shim last in LD_PRELOAD, since a sanitizer's library must be first. Removes any other shim,
 * since two in one process would not work.
 */
static bool add_to_preload(const char *shim)
{
	const char *at = getenv("LD_PRELOAD") ?: "";
	char *list = NULL;
	size_t size;
	FILE *text = open_memstream(&list, &size);
	bool done;

	while (text && *(at += strspn(at, PRELOAD_SEPARATORS))) {
		size_t length = strcspn(at, PRELOAD_SEPARATORS);

		if (!shim_is_named(at, length))
			fprintf(text, "%.*s:", (int)length, at);
		at += length;
	}
	if (text) {
		fputs(shim, text);
		fclose(text);
	}
	done = set_variable("LD_PRELOAD", list);
	free(list);
	return done;
}

static bool add_to_library_path(const char *shim)
{
	const char *before = getenv("LD_LIBRARY_PATH") ?: "";
	int folder = (int)(strlen(shim) - strlen("/" SHIM_NAME));
	char *list;
	bool done;

	if (asprintf(&list, "%.*s%s%s", folder, shim, before[0] ? ":" : "", before) < 0)
		list = NULL;
	done = set_variable("LD_LIBRARY_PATH", list);
	free(list);
	return done;
}

static bool preload(void)
{
	struct path shim = shim_find();
	bool has_space = strchr(shim.text, ' ');

	if (!shim.text[0])
		return fail("cannot find " SHIM_NAME " beside accelctl or at %s; reinstall accel",
			    INSTALLED_SHIM);
	if (strpbrk(shim.text, has_space ? ":;" : ":"))
		return fail("the loader would split the path %s; move accel to a plainer one",
			    shim.text);
	/* A space ends an entry of LD_PRELOAD, but not one of LD_LIBRARY_PATH. */
	if (has_space)
		return add_to_library_path(shim.text) && add_to_preload(SHIM_NAME);
	return add_to_preload(shim.text);
}

/*
 * Sets ACCEL_SOCKET, to an absolute path if that fits: the program may change its directory and
 * then start another program.
 */
static bool pass_socket(const char *socket)
{
	char folder[PATH_MAX];
	struct path full = make_path("%s", socket);

	if (!getenv("ACCEL_SOCKET") && !strcmp(socket, DEFAULT_CONTROL_SOCKET))
		return true;
	if (socket[0] != '/' && getcwd(folder, sizeof(folder)))
		full = make_path("%s/%s", folder, socket);
	return set_variable("ACCEL_SOCKET",
			    strlen(full.text) < sizeof(((struct sockaddr_un *)NULL)->sun_path)
				    ? full.text
				    : socket);
}

static void warn(const struct invocation *call)
{
	struct path file;
	const struct obstacle *obstacle = binary_examine(call->operands, getenv("PATH"), &file);
	int daemon;

	if (obstacle) {
		log_line("warning: %s %s. %s", file.text, obstacle->problem, obstacle->remedy);
		return;
	}
	if (!strcmp(getenv("ACCEL_NET") ?: "", "0"))
		return;
	daemon = ask_try_connect(call->socket);
	if (daemon >= 0)
		close(daemon);
	else
		log_line("warning: cannot reach acceld at %s: %s; see accelctl doctor",
			 call->socket, strerror(-daemon));
}

static int run(const struct invocation *call)
{
	int error;

	if (!call->operands[0]) {
		log_line("no program to run; write accelctl run -- COMMAND");
		return EXIT_USAGE;
	}
	if (!preload() || !pass_socket(call->socket))
		return EXIT_OUR_FAULT;
	warn(call);
	execvp(call->operands[0], call->operands);
	error = errno;
	log_line("cannot run %s: %s", call->operands[0], strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

const struct command run_command = {
	.name = "run",
	.summary = "run a program on accel",
	.run = run,
	.details = "Adds the shim to LD_PRELOAD, and becomes COMMAND. It warns, and goes on, if "
		   "acceld\n"
		   "is out of reach or the program cannot be accelerated: a static, Go or setuid "
		   "binary.\n"
		   "The exit status is COMMAND's, or 125 without a shim, 126 if COMMAND cannot be "
		   "run\n"
		   "and 127 if it is not found.",
	.operands = "[--] COMMAND [ARG]...",
	.takes_command_line = true,
};
