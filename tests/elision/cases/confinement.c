/* The program closes descriptors, gives up privileges, or sandboxes itself. */
#include "../suite.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>

static char *bytes;

/* Asserts that the old bytes are there, and that new ones arrive, lazily or not. */
static void assert_carries_on(int unused)
{
	(void)unused;
	assert_reads(bytes, 1, SIZE / 2);
	assert_holds(bytes + SIZE / 2, 1 + SIZE / 2, SIZE / 2);
	copy_into(bytes, 2, SIZE);
	assert_holds(bytes, 2, SIZE);
}

static void assert_both_carry_on(void)
{
	child_finish(child_start(assert_carries_on, -1));
	assert_carries_on(-1);
}

/* Once a userfaultfd is closed, its absent pages read as zeros. */
static void closing_every_descriptor(void)
{
	bytes = lazy_pages(1);
	closefrom(source_file + 1);
	must(close_range(source_file + 1, ~0u, 0));
	must(syscall(SYS_close_range, source_file + 1, ~0u, 0));
	for (int fd = source_file + 1; fd < 4096; fd++)
		assert_fails(close(fd), EBADF);
	assert_both_carry_on();
}

static void closing_every_descriptor_unseen(void)
{
	bytes = lazy_pages(1);
	must(BARE(close_range, source_file + 1, ~0u, 0));
	assert_both_carry_on();
}

static void replacing_every_descriptor(void)
{
	set_limit(RLIMIT_NOFILE, 1024);
	bytes = lazy_pages(1);
	for (int fd = source_file + 1; fd < 1024; fd++) {
		assert_returns(dup2(source_file, fd), fd);
		must(close(fd));
	}
	assert_both_carry_on();
}

/* The shim's thread keeps no copy of the program's descriptors, and takes no low number. */
static void descriptors_are_the_programs(void)
{
	int ends[2];

	must(pipe(ends));
	int lowest = must(dup(ends[0]));

	must(close(lowest));
	lazy_pages(0);
	assert_returns(dup(ends[0]), lowest);
	must(close(ends[1]));
	assert_mask(ends[0], POLLHUP);
}

static void without_privileges(void)
{
	must(setuid(NOBODY));
	bytes = map_pages(SIZE);
	copy_into(bytes, 1, SIZE);
	assert_both_carry_on();
}

static void assert_all_are_nobody(void)
{
	assert_every_thread("Uid:\t65534\t65534\t65534\t65534\n");
	assert_every_thread("Gid:\t65534\t65534\t65534\t65534\n");
	assert_every_thread("Groups:\t65534 \n");
	assert_every_thread("CapPrm:\t0000000000000000\n");
	assert_both_carry_on();
}

static void setuid_leaves_no_privileged_thread(void)
{
	bytes = lazy_pages(1);
	must(setgroups(1, &(gid_t){ NOBODY }));
	must(setgid(NOBODY));
	must(setuid(NOBODY));
	assert_all_are_nobody();
}

static void setresuid_leaves_no_privileged_thread(void)
{
	bytes = lazy_pages(1);
	task_block(call_recv, pair_open().fd);
	must(setresgid(NOBODY, NOBODY, NOBODY));
	must(initgroups("nobody", NOBODY));
	must(setresuid(NOBODY, NOBODY, NOBODY));
	assert_all_are_nobody();
}

static void system_calls_leave_no_privileged_thread(void)
{
	bytes = lazy_pages(1);
	must(syscall(SYS_setgroups, 1, &(gid_t){ NOBODY }));
	must(syscall(SYS_setregid, NOBODY, NOBODY));
	must(syscall(SYS_setreuid, NOBODY, NOBODY));
	assert_all_are_nobody();
}

static void capset_leaves_no_privileged_thread(void)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[2] = { 0 };

	bytes = lazy_pages(1);
	must(syscall(SYS_capset, &header, none));
	assert_every_thread("CapPrm:\t0000000000000000\n");
	assert_both_carry_on();
}

/* Each of these calls refuses a process with several threads. */
static void new_user_namespace(void)
{
	bytes = lazy_pages(1);
	if (unshare(CLONE_NEWUSER) != 0 && errno != EINVAL)
		cannot_run("this machine does not allow user namespaces");
	assert_int_not_equal(getuid(), 0);
	assert_both_carry_on();
}

static void joining_a_mount_namespace(void)
{
	bytes = lazy_pages(1);
	must(setns(must(open("/proc/self/ns/mnt", O_RDONLY)), CLONE_NEWNS));
	assert_both_carry_on();
}

/* No thread can be made after this, and the first child is the namespace's init. */
static void new_process_namespace(void)
{
	bytes = lazy_pages(1);
	must(unshare(CLONE_NEWPID));
	assert_both_carry_on();
}

static void without_proc_or_dev(void)
{
	int root = must(open("/", O_PATH));

	bytes = lazy_pages(1);
	must(chroot("/proc/self/fdinfo"));
	assert_both_carry_on();
	bytes = map_with(SIZE, MAP_SHARED | MAP_ANONYMOUS, -1);
	copy_into(bytes, 3, SIZE);
	assert_int_equal(absent_pages(bytes, SIZE), 0);
	/* The counters are written to a path. */
	must(fchdir(root));
	must(chroot("."));
}

/* Kills the process for userfaultfd(), and for one more call that only the shim would make. */
static const struct sock_fprog *filter_out(int number)
{
	static struct sock_filter steps[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_userfaultfd, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 1, 0),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
	};
	static const struct sock_fprog filter = { COUNT(steps), steps };

	steps[2].k = number;
	return &filter;
}

static void filter_before_any_read(void)
{
	must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter_out(SYS_ioctl)));
	bytes = map_pages(SIZE);
	copy_into(bytes, 1, SIZE);
	assert_both_carry_on();
}

static void filter_while_lazy(void)
{
	bytes = lazy_pages(1);
	must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter_out(SYS_ioctl)));
	assert_every_thread("Seccomp:\t2\n");
	assert_both_carry_on();
}

static void filter_for_all_threads(void)
{
	bytes = lazy_pages(1);
	assert_returns(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
			       filter_out(SYS_ioctl)),
		       0);
	assert_both_carry_on();
}

/* The filter is there before the shim is loaded, unseen. systemd's @system-service lacks mincore().
 */
static void filter_from_before_exec(void)
{
	if (!getenv("FILTERED")) {
		setenv("FILTERED", "1", 1);
		must(BARE(prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, filter_out(SYS_mincore)));
		must(execl("/proc/self/exe", "elision-suite", "--in-process",
			   "confinement/filter_from_before_exec", NULL));
	}
	bytes = map_pages(SIZE);
	copy_into(bytes, 1, SIZE);
	assert_both_carry_on();
}

static const struct suite_case cases[] = {
	CASE(closing_every_descriptor),
	CASE(closing_every_descriptor_unseen),
	CASE(replacing_every_descriptor),
	CASE(descriptors_are_the_programs),
	CASE(without_privileges),
	CASE(setuid_leaves_no_privileged_thread),
	CASE(setresuid_leaves_no_privileged_thread),
	CASE(system_calls_leave_no_privileged_thread),
	CASE(capset_leaves_no_privileged_thread),
	CASE(new_user_namespace),
	CASE(joining_a_mount_namespace),
	CASE(new_process_namespace),
	CASE(without_proc_or_dev),
	CASE(filter_before_any_read),
	CASE(filter_while_lazy),
	CASE(filter_for_all_threads),
	CASE(filter_from_before_exec),
};

GROUP(confinement, cases);
