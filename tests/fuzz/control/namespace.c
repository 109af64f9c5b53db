/* The network namespace in which the control target runs. */
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/fuzz/control/control.h"

/* TIME_WAIT is turned off, or its sockets would carry over from one input to the next. */
static const char setup_script[] =
	"set -e; PATH=$PATH:/usr/sbin:/sbin\n"
	"echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets\n"
	"ip link set lo up\n"
	"ip link add " NETDEV_NAME " type veth peer name far\n"
	"ip link set far addrgenmode none up\n"
	"ip link set " NETDEV_NAME " addrgenmode none up\n"
	"ip address add 198.18.0.1/24 dev " NETDEV_NAME "\n"
	"ip address add 2001:db8::1/64 dev " NETDEV_NAME " nodad\n"
	"for peer in 198.18.0.2 2001:db8::2; do\n"
	"  ip neighbour add $peer lladdr 2:0:0:0:0:2 dev " NETDEV_NAME "\n"
	"done\n"
	"ip route add 198.18.1.0/24 via 198.18.0.2 mtu 1300\n";

static bool write_file(const char *path, const char *format, unsigned number)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && dprintf(fd, format, number) > 0;

	if (fd >= 0)
		close(fd);
	return written;
}

bool namespace_enter(void)
{
	uid_t user = geteuid();

	/* Whoever is not root becomes root of a user namespace. */
	return !unshare(CLONE_NEWNET) || (!unshare(CLONE_NEWUSER | CLONE_NEWNET) &&
					  write_file("/proc/self/uid_map", "0 %u 1", user));
}

void namespace_configure(void)
{
	char *const arguments[] = { "sh", "-c", (char *)setup_script, NULL };
	int status = -1;
	pid_t child;

	require(!posix_spawn(&child, "/bin/sh", NULL, NULL, arguments, environ));
	require(waitpid(child, &status, 0) == child && !status);
}

struct address take_address(void)
{
	static const char *const names[] = {
		"::ffff:127.0.0.1",
		"::ffff:198.18.0.2",
		"::1",
		"2001:db8::2",
		"::ffff:198.18.0.1",
		"2001:db8::1",
		"::ffff:0.0.0.0",
		"::",
		"::ffff:198.18.0.3",
		"::ffff:198.18.0.255",
		"::ffff:198.18.1.1",
		"::ffff:198.19.0.1",
		"2001:db8::3",
		"2001:db8:1::1",
	};
	uint32_t choice = take_one_in(2) ? take_below(ARRAY_SIZE(names)) : take_below(2);
	struct address address;

	require(inet_pton(AF_INET6, names[choice], &address) == 1);
	return address;
}

uint32_t count_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	uint32_t count = 0;

	require(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}
