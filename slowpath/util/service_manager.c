#include "slowpath/util/service_manager.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define PINGS_PER_LIMIT 4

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
