#include "tests/bench/tool.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

static void show_help(const char *operands, const char *purpose, const struct setting *settings)
{
	printf("usage: %s [--OPTION NUMBER]...%s\n%s\n\n", program_invocation_short_name, operands,
	       purpose);
	for (const struct setting *at = settings; at->name; at++)
		printf("  %-16s%s (default: %" PRIu64 ")\n", at->name, at->meaning, *at->value);
	puts("\nA number may end in K or M, for powers of 1024.");
}

static void read_setting(const struct setting *setting, const char *text)
{
	char *end;
	uint64_t value = strtoull(text, &end, 10);
	uint64_t unit = *end == 'K' ? KIB : *end == 'M' ? MIB : 1;

	if (!isdigit((unsigned char)*text) || end[unit > 1] || value > setting->highest / unit ||
	    value * unit < setting->lowest)
		errx(BAD_USAGE, "%s needs a number from %" PRIu64 " to %" PRIu64 ", not '%s'",
		     setting->name, setting->lowest, setting->highest, text);
	*setting->value = value * unit;
}

/* Returns the words that follow the options. */
static char **read_settings(char **argv, const char *operands, const char *purpose,
			    const struct setting *settings)
{
	for (argv++; *argv && **argv == '-'; argv += 2) {
		const struct setting *setting = settings;

		if (!strcmp(*argv, "--help")) {
			show_help(operands, purpose, settings);
			exit(EXIT_SUCCESS);
		}
		while (setting->name && strcmp(setting->name, *argv) != 0)
			setting++;
		if (!setting->name)
			errx(BAD_USAGE, "there is no option %s; see --help", *argv);
		read_setting(setting, argv[1] ?: "");
	}
	return argv;
}

void read_options(char **argv, const char *purpose, const struct setting *settings)
{
	if (*read_settings(argv, "", purpose, settings))
		errx(BAD_USAGE, "takes only options; see --help");
}

struct addrinfo *read_command_line(char **argv, const char *purpose, const struct setting *settings)
{
	struct addrinfo *address,
		hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
	uint64_t port;

	argv = read_settings(argv, " ADDRESS PORT", purpose, settings);
	if (!argv[0] || !argv[1] || argv[2])
		errx(BAD_USAGE, "needs an address and a port, after the options; see --help");
	read_setting(&(struct setting){ "the port", &port, 1, UINT16_MAX }, argv[1]);
	if (getaddrinfo(argv[0], argv[1], &hints, &address))
		errx(BAD_USAGE, "'%s %s' is not a numeric address and port", argv[0], argv[1]);
	return address;
}

uint64_t read_run_length(void)
{
	char line[32], *end;
	uint64_t ms;

	if (!fgets(line, sizeof(line), stdin))
		return 0;
	ms = strtoull(line, &end, 10);
	if (end == line || end[strspn(end, " \r\n")] || ms > LONGEST_MS)
		errx(EXIT_FAILURE, "an input line must be 0 to %d milliseconds", LONGEST_MS);
	return ms;
}

uint64_t nanoseconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * NANOSECONDS + (uint64_t)now.tv_nsec;
}

long must(long result, const char *what)
{
	if (result < 0)
		err(EXIT_FAILURE, "%s", what);
	return result;
}

void *new_buffer(size_t size)
{
	void *buffer;

	if (posix_memalign(&buffer, size < PAGE_BYTES ? CACHE_LINE : PAGE_BYTES, size))
		errx(EXIT_FAILURE, "out of memory");
	return memset(buffer, 0, size);
}

void *new_shared_buffer(size_t size, int file)
{
	int flags = MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0);
	void *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);

	if (buffer == MAP_FAILED)
		err(EXIT_FAILURE, "mmap");
	return buffer;
}

int new_socket(const struct addrinfo *address, int flags)
{
	int fd = must(socket(address->ai_family, SOCK_STREAM | flags, 0), "socket");

	must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)), "TCP_NODELAY");
	return fd;
}

void allow_many_sockets(void)
{
	struct rlimit limit;

	must(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
	limit.rlim_cur = limit.rlim_max;
	must(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

void watch(int epoll, struct watched *socket, uint32_t events)
{
	struct epoll_event event = { events, { .ptr = socket } };

	if (events == socket->events)
		return;
	must(epoll_ctl(epoll, socket->events ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, socket->fd, &event),
	     "epoll_ctl");
	socket->events = events;
}
