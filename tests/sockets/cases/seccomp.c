/* Seccomp filters that let the shim work, and so cost no acceleration. */
#include "../harness/filter.h"
#include "../suite.h"

#include <sys/prctl.h>

/* Calls that Debian's stock units or Docker forbid. */
#define USUAL_FILTER ALL_BUT(SYS_bpf, SYS_mincore, SYS_sched_setaffinity, SYS_userfaultfd)

static void sockets_work(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_block(call_recv, pair.fd);

	send_text(pair.peer, "x");
	assert_returns(task_finish(reader), 1);
	assert_undisturbed(pair);
}

static void harmless_filter_changes_nothing(void)
{
	struct pair pair = pair_open();

	filter_all_threads(USUAL_FILTER);
	assert_undisturbed(pair);
	sockets_work();
}

static void harmless_filter_is_inherited(void)
{
	filter_by_prctl(USUAL_FILTER);
	exec_case("seccomp/sockets_work", placement.expect_accel);
}

static void service_manager_has_installed_one(void)
{
	filter_unseen(USUAL_FILTER);
	exec_case("seccomp/sockets_work", placement.expect_accel);
}

/* Libraries find out what the kernel supports in this way. */
static void calls_that_must_fail_change_nothing(void)
{
	struct pair pair = pair_open();

	assert_fails(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL), EINVAL);
	assert_fails(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL), EFAULT);
	assert_fails(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, NULL), EFAULT);
	assert_fails(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 0 }), EINVAL);
	assert_undisturbed(pair);
}

static const struct suite_case cases[] = {
	CASE(sockets_work),
	CASE(harmless_filter_changes_nothing),
	CASE(harmless_filter_is_inherited),
	CASE(service_manager_has_installed_one),
	CASE(calls_that_must_fail_change_nothing),
};

GROUP(seccomp, cases);
