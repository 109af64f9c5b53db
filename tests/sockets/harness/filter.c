#include "filter.h"
#include "../suite.h"
#include "raw.h"

#include <sys/prctl.h>

const struct sock_fprog *filter_of(uint32_t if_listed, uint32_t otherwise, const int *calls,
				   size_t count)
{
	static struct sock_filter steps[128];
	static struct sock_fprog filter = { .filter = steps };
	struct sock_filter *step = steps;

	assert_true(count + 3 <= COUNT(steps));
	*step++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
					       offsetof(struct seccomp_data, nr));
	for (size_t i = 0; i < count; i++)
		*step++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, calls[i], count - i, 0);
	*step++ = (struct sock_filter)BPF_STMT(BPF_RET, otherwise);
	*step++ = (struct sock_filter)BPF_STMT(BPF_RET, if_listed);
	filter.len = step - steps;
	must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	return &filter;
}

void filter_by_prctl(const struct sock_fprog *filter)
{
	must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter));
}

void filter_all_threads(const struct sock_fprog *filter)
{
	assert_returns(
		syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, filter),
		0);
}

void filter_unseen(const struct sock_fprog *filter)
{
	must(RAW(seccomp, SECCOMP_SET_MODE_FILTER, 0, filter));
}
