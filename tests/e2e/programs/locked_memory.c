/*
 * An unprivileged program locks all its memory under the usual RLIMIT_MEMLOCK of 8 MiB. It is a
 * program of its own because the suite, and Python, are too large for that limit.
 *
 * usage: locked-memory before|after ADDRESS
 * The first argument says when it opens its connection, which goes to itself at ADDRESS.
 */
#include "../../sockets/suite.h"

#include <arpa/inet.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
	LIMIT = 8 << 20,
	NOBODY = 65534,
	ROUNDS = 16
};

static char untouched[LIMIT / 8], bytes[LIMIT / 16];
static int ends[2];

static void open_connection(const char *address)
{
	struct sockaddr_in name = { AF_INET };
	int listener = must(socket(AF_INET, SOCK_STREAM, 0));

	must(bind(listener, &name, sizeof(name)));
	must(getsockname(listener, &name, &(socklen_t){ sizeof(name) }));
	must(listen(listener, 1));
	assert_true(inet_aton(address, &name.sin_addr));
	ends[0] = must(socket(AF_INET, SOCK_STREAM, 0));
	must(connect(ends[0], &name, sizeof(name)));
	ends[1] = must(accept(listener, NULL, NULL));
}

static void limit_locked_memory(rlim_t size)
{
	must(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ size, size }));
}

static bool is_resident(char *byte)
{
	unsigned char flags;

	must(mincore(byte - (uintptr_t)byte % getpagesize(), 1, &flags));
	return flags & 1;
}

int main(int count, char **arguments)
{
	bool opens_first = count == 3 && !strcmp(arguments[1], "before");

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	assert_int_equal(count, 3);
	if (opens_first)
		open_connection(arguments[2]);
	limit_locked_memory(LIMIT);
	must(setuid(NOBODY));

	must(mlockall(MCL_CURRENT | MCL_FUTURE));

	assert_true(is_resident(untouched + sizeof(untouched) / 2));
	assert_true(mmap(NULL, LIMIT, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
	assert_int_equal(errno, EAGAIN);
	if (!opens_first)
		open_connection(arguments[2]);
	for (int round = 0; round < ROUNDS; round++) {
		ssize_t sent = must(send(ends[0], bytes, sizeof(bytes), MSG_DONTWAIT));

		assert_returns(recv(ends[1], bytes, sent, MSG_WAITALL), sent);
	}
	limit_locked_memory(sizeof(untouched));
	assert_fails(mlockall(MCL_CURRENT), ENOMEM);
	return EXIT_SUCCESS;
}
