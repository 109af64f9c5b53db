#include "slowpath/util/host.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* More than a scheduler tick, so that arming the timer seldom reprograms the hardware. */
#define PATIENCE (5 * MILLISECOND)
#define WARY_PATIENCE 200
#define WARY_TIME (100 * MILLISECOND)

#define PINGS_PER_LIMIT 4

void read_sysctl(const char *name, uint32_t *first, uint32_t *second)
{
	char path[128], line[64], *rest;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/sys/%s", name);
	file = fopen(path, "re");
	if (!file)
		return;
	if (fgets(line, sizeof(line), file)) {
		*first = (uint32_t)strtoul(line, &rest, 10);
		if (second)
			*second = (uint32_t)strtoul(rest, NULL, 10);
	}
	fclose(file);
}

void remove_stale_socket(const struct sockaddr_un *address)
{
	/* A live socket of another type refuses with EPROTOTYPE, and never hears of this one. */
	int probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct stat status;

	if (probe < 0)
		return;
	if (!lstat(address->sun_path, &status) && S_ISSOCK(status.st_mode) &&
	    connect(probe, (const struct sockaddr *)address, sizeof(*address)) &&
	    errno == ECONNREFUSED)
		unlink(address->sun_path);
	close(probe);
}

int make_sealed_memory(const char *name, size_t size)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, (off_t)size) ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))) {
		close(fd);
		return -1;
	}
	return fd;
}

void fill_standard_descriptors(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDWR);
	while (fd >= 0 && fd <= STDERR_FILENO);
	if (fd >= 0)
		close(fd);
}

/* The low number by which a descriptor reaches a child. */
static int passage = -1;
/* The other low numbers that hold only a copy of standard input, as bits. */
static uint64_t placeholders;

bool reserve_low_descriptors(void)
{
	int fd;

	while ((fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)) >= 0 && fd < LOW_DESCRIPTORS) {
		placeholders |= passage < 0 ? 0 : bit_of((uint32_t)passage);
		passage = fd;
	}
	if (fd >= 0)
		close(fd);
	errno = EMFILE;
	return fd >= 0 && passage >= 0;
}

int move_to_low_descriptor(int fd)
{
	int low = fd >= 0 && placeholders ? dup3(fd, __builtin_ctzll(placeholders), O_CLOEXEC) : -1;

	if (low < 0)
		return fd;
	placeholders &= placeholders - 1;
	close(fd);
	return low;
}

pid_t fork_with_descriptor(int *fd)
{
	pid_t child;

	if (dup3(*fd, passage, O_CLOEXEC) < 0)
		return -1;
	child = (pid_t)syscall(SYS_clone, CLONE_FILES | CLONE_VFORK | SIGCHLD, 0, 0, 0, 0);
	if (child) {
		dup3(STDIN_FILENO, passage, O_CLOEXEC);
		return child;
	}
	/* What this is to close is never copied. */
	if (close_range(LOW_DESCRIPTORS, ~0u, CLOSE_RANGE_UNSHARE))
		_exit(EXIT_FAILURE);
	*fd = passage;
	return 0;
}

int socket_option(int fd, int name)
{
	int value;
	socklen_t size = sizeof(value);

	return getsockopt(fd, SOL_SOCKET, name, &value, &size) ? -1 : value;
}

uint32_t raise_descriptor_limit(void)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	return (uint32_t)min_of(limit.rlim_cur, (rlim_t)INT32_MAX);
}

void notify_service_manager(const char *state)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const char *path = getenv("NOTIFY_SOCKET");
	size_t length = path ? strlen(path) : 0;
	int fd;

	if (!length || length >= sizeof(address.sun_path))
		return;
	memcpy(address.sun_path, path, length);
	if (path[0] == '@')
		address.sun_path[0] = '\0';
	fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return;
	sendto(fd, state, strlen(state), MSG_DONTWAIT, (struct sockaddr *)&address,
	       (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length));
	close(fd);
}

/* The time between pings, or 0 if none is wanted from this process. */
static uint64_t ping_interval(void)
{
	const char *limit = getenv("WATCHDOG_USEC"), *pid = getenv("WATCHDOG_PID");
	long long time = limit ? strtoll(limit, NULL, 10) : 0;

	if (time <= 0 || (pid && strtol(pid, NULL, 10) != getpid()))
		return 0;
	return max_of((uint64_t)time / PINGS_PER_LIMIT, MILLISECOND);
}

uint64_t service_keep_alive(uint64_t now)
{
	static uint64_t due;

	if (now >= due) {
		uint64_t interval = ping_interval();

		if (interval)
			notify_service_manager("WATCHDOG=1");
		due = interval ? now + interval : NEVER;
	}
	return due;
}

static timer_t impatience;
static volatile sig_atomic_t ran_out;

static void on_impatience(int number UNUSED)
{
	ran_out = true;
}

/* A program can send lingering sockets far faster than one in each PATIENCE. */
static struct timespec patience_left(void)
{
	static uint64_t wary_until;

	if (ran_out)
		wary_until = clock_now() + WARY_TIME;
	else if (wary_until && clock_now() >= wary_until)
		wary_until = 0;
	ran_out = false;
	return to_timespec(wary_until ? WARY_PATIENCE : PATIENCE);
}

void impatience_begin(void)
{
	const struct timespec patience = patience_left();
	static bool made;

	if (!made) {
		const struct sigaction action = { .sa_handler = on_impatience,
						  .sa_flags = SA_RESTART };
		struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN };
		sigset_t signals;

		sigemptyset(&signals);
		sigaddset(&signals, SIGRTMIN);
		made = !sigaction(SIGRTMIN, &action, NULL) &&
		       !sigprocmask(SIG_UNBLOCK, &signals, NULL) &&
		       !timer_create(CLOCK_MONOTONIC, &event, &impatience);
	}
	timer_settime(impatience, 0, &(struct itimerspec){ patience, patience }, NULL);
}

void impatience_end(void)
{
	timer_settime(impatience, 0, &(struct itimerspec){ .it_value = { 0, 0 } }, NULL);
}

void close_impatiently(int fd)
{
	impatience_begin();
	close(fd);
	impatience_end();
}
