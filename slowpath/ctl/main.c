/* accelctl: asks acceld how it is doing. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/control.h"
#include "common/message.h"
#include "slowpath/ctl/tune.h"
#include "slowpath/log.h"

#define PATIENCE_SECONDS 10
#define EXIT_USAGE 2
/* Long enough for a busy thread to show in clock ticks. */
#define SAMPLE_TIME (250 * MILLISECOND)

static const struct {
	const char *name, *meaning;
} figures[] = {
#define X(name, meaning) { #name, meaning },
	STATS(X)
#undef X
};

struct command_line {
	const char *command, *socket;
	bool json;
};

static bool ask(const char *path, enum control_op op, struct control_message *message)
{
	const struct timeval patience = { .tv_sec = PATIENCE_SECONDS };
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
	ssize_t got;

	if ((size_t)snprintf(address.sun_path, sizeof(address.sun_path), "%s", path) >=
	    sizeof(address.sun_path))
		return fail("the socket path %s is too long; use at most 107 characters", path);
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	if (connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return fail("cannot reach acceld at %s: %s; %s", path, strerror(errno),
			    errno == EACCES ? "run as root, or join acceld's group"
					    : "start acceld, or set ACCEL_SOCKET to its socket");
	*message = (struct control_message){ .version = PROTOCOL_VERSION, .op = op };
	got = message_send(fd, message, sizeof(*message), NULL, 0);
	if (got > 0)
		got = message_receive(fd, message, sizeof(*message), NULL, 0);
	close(fd);
	if (got <= 0)
		return fail("acceld at %s does not answer; look at its log", path);
	if (message->version != PROTOCOL_VERSION || got != sizeof(*message))
		return fail(
			"acceld speaks protocol %u and accelctl %u; use the two from one release",
			message->version, PROTOCOL_VERSION);
	return true;
}

static void print_stats(const uint64_t *stats, bool json)
{
	for (int i = 0; i < STAT_COUNT; i++) {
		if (json)
			printf("%s\"%s\": %" PRIu64, i ? ", " : "{", figures[i].name, stats[i]);
		else
			printf("%-24s %14" PRIu64 "  %s\n", figures[i].name, stats[i],
			       figures[i].meaning);
	}
	if (json)
		puts("}");
}

static bool print_status(const struct control_message *message, bool json)
{
	const uint64_t *stats = message->stats;
	bool huge = stats[STAT_huge_pages] || stats[STAT_port_huge_pages];
	char node[24];

	snprintf(node, sizeof(node), "%s", json ? "null" : "none");
	if (stats[STAT_numa_placed])
		snprintf(node, sizeof(node), "%" PRIu64, stats[STAT_numa_node]);
	if (json)
		printf("{\"ready\": %s, \"link_up\": %s, \"numa_node\": %s, \"huge_pages\": %s}\n",
		       message->result ? "false" : "true", stats[STAT_link_up] ? "true" : "false",
		       node, huge ? "true" : "false");
	if (message->result)
		return fail("acceld runs, but its fast path does not; look at its log");
	if (!json)
		printf("ready: %s, %" PRIu64 " programs, %" PRIu64 " listeners, %" PRIu64
		       " connections; NUMA node: %s; huge pages: %s\n",
		       stats[STAT_link_up] ? "link up"
					   : "no link, so only connections inside this host",
		       stats[STAT_programs], stats[STAT_listeners], stats[STAT_connections], node,
		       huge ? "in use" : "none");
	return true;
}

static uint64_t let_threads_run(void)
{
	const struct timespec pause = to_timespec(SAMPLE_TIME);
	uint64_t start = clock_now();

	nanosleep(&pause, NULL);
	return max_of(clock_now() - start, SAMPLE_TIME);
}

/* The machine is worth a report even when acceld does not answer. */
static void tune(const char *path, bool json)
{
	struct survey survey = { .root = "", .placement.node = NO_NODE };
	struct control_message figures_now, where;

	survey.has_daemon =
		ask(path, CONTROL_STATS, &figures_now) && ask(path, CONTROL_PLACEMENT, &where);
	if (survey.has_daemon) {
		survey.placement = where.placement;
		survey.placement.interface[sizeof(where.placement.interface) - 1] = '\0';
		survey.placement.device[sizeof(where.placement.device) - 1] = '\0';
		survey.fast_path = (pid_t)figures_now.stats[STAT_fastpath_pid];
		survey.huge_pages = figures_now.stats[STAT_huge_pages];
		survey.port_huge_pages = figures_now.stats[STAT_port_huge_pages];
	}
	survey_take(&survey, let_threads_run);
	tune_report(&survey, stdout, json);
	survey_free(&survey);
}

static bool parse(int argc, char **argv, struct command_line *line)
{
	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "--json"))
			line->json = true;
		else if (!strcmp(argv[i], "--socket") && i + 1 < argc)
			line->socket = argv[++i];
		else if (!line->command && (!strcmp(argv[i], "status") ||
					    !strcmp(argv[i], "stats") || !strcmp(argv[i], "tune")))
			line->command = argv[i];
		else if (!strcmp(argv[i], "--help") || !strcmp(argv[i], "-h") ||
			 !strcmp(argv[i], "--version"))
			return (line->command = argv[i]);
		else
			return fail("cannot use '%s'; see accelctl --help", argv[i]);
	}
	return line->command || fail("no command; try accelctl status, or accelctl --help");
}

int main(int argc, char **argv)
{
	struct command_line line = { .socket = getenv("ACCEL_SOCKET") };
	struct control_message message;

	if (!parse(argc, argv, &line))
		return EXIT_USAGE;
	if (!strcmp(line.command, "--version"))
		return puts("accelctl " ACCEL_VERSION) < 0;
	if (line.command[0] == '-')
		return puts("Usage: accelctl [--socket PATH] [--json] COMMAND\n\n"
			    "  status    exit 0 if acceld can serve\n"
			    "  stats     its counters, with their meanings\n"
			    "  tune      advice on interrupts, CPUs and memory; changes nothing\n\n"
			    "The socket is $ACCEL_SOCKET, else " DEFAULT_CONTROL_SOCKET ".") < 0;
	if (!line.socket || !line.socket[0])
		line.socket = DEFAULT_CONTROL_SOCKET;
	if (!strcmp(line.command, "tune")) {
		tune(line.socket, line.json);
		return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
	}
	if (!ask(line.socket, CONTROL_STATS, &message))
		return EXIT_FAILURE;
	if (!strcmp(line.command, "status"))
		return print_status(&message, line.json) ? EXIT_SUCCESS : EXIT_FAILURE;
	print_stats(message.stats, line.json);
	return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
