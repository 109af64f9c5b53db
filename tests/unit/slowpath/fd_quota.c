/* What one user takes of acceld is never counted against another. */
#include "slowpath/policy/fd_quota.h"

#include "slowpath/daemon.h"
#include "tests/unit/rig/test.h"

#define GREEDY 1000
#define MODEST 1001
#define PROCESS 4321
#define HIGHEST_PID (1 << 22)

struct acceld acceld = { .descriptor_limit = 4096, .stack.stats = &(struct stats){ { 0 } } };

TEST(a_process_at_its_limit_keeps_out_no_process_of_another_user)
{
	for (int fd = 0; fd < (int)CONNECTIONS_PER_PROCESS; fd++) {
		require(fd_quota_allows(FD_QUOTA_CONNECTION, GREEDY, PROCESS));
		fd_quota_charge(fd, FD_QUOTA_CONNECTION, GREEDY, PROCESS);
	}
	assert_false(fd_quota_allows(FD_QUOTA_CONNECTION, GREEDY, PROCESS));
	assert_true(fd_quota_allows(FD_QUOTA_CONNECTION, GREEDY, PROCESS + 1));
	for (pid_t other = PROCESS + 1; other <= HIGHEST_PID; other++)
		require(fd_quota_allows(FD_QUOTA_CONNECTION, other % 2 ? MODEST : 0, other));

	for (int fd = 0; fd < (int)CONNECTIONS_PER_PROCESS; fd++)
		fd_quota_release(fd);
	assert_true(fd_quota_allows(FD_QUOTA_CONNECTION, GREEDY, PROCESS));
}

TEST(a_process_of_root_has_that_limit_too)
{
	for (int fd = 0; fd < (int)CONNECTIONS_PER_PROCESS; fd++)
		fd_quota_charge(fd, FD_QUOTA_CONNECTION, 0, PROCESS);
	assert_false(fd_quota_allows(FD_QUOTA_CONNECTION, 0, PROCESS));
	for (int fd = 0; fd < (int)CONNECTIONS_PER_PROCESS; fd++)
		fd_quota_release(fd);
}
