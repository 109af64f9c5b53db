/* The descriptors that acceld holds for one user never count against another. */
#include "slowpath/policy/fd_quota.h"

#include <stdlib.h>

#include "tests/unit/rig/test.h"

#define GREEDY 1000
#define MODEST 1001
#define PROCESS 4321
#define HIGHEST_PID (1 << 22)

static struct fd_quota quota;

static int with_quota(void **state UNUSED)
{
	static struct stats stats;

	fd_quota_init(&quota, 4096, &stats);
	return 0;
}

static int free_quota(void **state UNUSED)
{
	free(quota.charges);
	return 0;
}

TEST_WITH(a_process_at_its_limit_keeps_out_no_process_of_another_user, with_quota, free_quota)
{
	for (int fd = 0; fd < (int)CONNECTIONS_PER_PROCESS; fd++) {
		require(fd_quota_allows(&quota, FD_QUOTA_CONNECTION, GREEDY, PROCESS));
		fd_quota_charge(&quota, fd, FD_QUOTA_CONNECTION, GREEDY, PROCESS);
	}
	assert_false(fd_quota_allows(&quota, FD_QUOTA_CONNECTION, GREEDY, PROCESS));
	assert_true(fd_quota_allows(&quota, FD_QUOTA_CONNECTION, GREEDY, PROCESS + 1));
	for (pid_t other = PROCESS + 1; other <= HIGHEST_PID; other++)
		require(fd_quota_allows(&quota, FD_QUOTA_CONNECTION, other % 2 ? MODEST : 0,
					other));

	for (int fd = 0; fd < (int)CONNECTIONS_PER_PROCESS; fd++)
		fd_quota_release(&quota, fd);
	assert_true(fd_quota_allows(&quota, FD_QUOTA_CONNECTION, GREEDY, PROCESS));
}

TEST_WITH(a_process_of_root_has_that_limit_too, with_quota, free_quota)
{
	for (int fd = 0; fd < (int)CONNECTIONS_PER_PROCESS; fd++)
		fd_quota_charge(&quota, fd, FD_QUOTA_CONNECTION, 0, PROCESS);
	assert_false(fd_quota_allows(&quota, FD_QUOTA_CONNECTION, 0, PROCESS));
	for (int fd = 0; fd < (int)CONNECTIONS_PER_PROCESS; fd++)
		fd_quota_release(&quota, fd);
}
