/*
 * The program installs a seccomp filter of its own, which was not written with the shim in mind.
 *
 * Copy elision and the write log always end first. Sockets stay accelerated if the filter allows
 * every call in common/abi/shim_calls.h. Otherwise the shim gives them to the kernel while it still
 * can, and disables itself: from then on each hook makes the program's own call and no other.
 * It does the same for a program that needs every number below its descriptor limit.
 */
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include "shim/daemon/pin.h"
#include "shim/elide/elide.h"
#include "shim/persist/persist.h"
#include "shim/process/process.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/report.h"
#include "shim/runtime/seccomp.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_set.h"

/* How long other threads get to leave the shim. One that stays can make no forbidden call. */
#define RECALL_TIMEOUT SECOND

#define WAITED_ON (FILE_SOCKET | FILE_EPOLL)

/* Sockets and epoll sets, with a reference on each. Further references are other threads' calls. */
struct held_files {
	struct file **files;
	size_t count;
};

static struct held_files hold_files(void)
{
	size_t most = (size_t)load_relaxed(&table_end);
	struct held_files held = { most ? scratch_take(most * sizeof(void *)) : NULL };

	for_each_fd(fd, file, WAITED_ON) {
		if (held.files && fd == load_relaxed(&file->fd))
			held.files[held.count++] = file_get(fd, WAITED_ON);
	}
	return held;
}

static void put_files(const struct held_files *held)
{
	for (size_t i = 0; i < held->count; i++)
		file_put(held->files[i]);
	if (held->files)
		scratch_return(held->files);
}

/*
 * The doorbell stays in the kernel's set, which another process may share. This one will no longer
 * drain it, so it must report each ring only once.
 */
static void quiet_doorbell(struct epoll_set *set, int fd)
{
	struct epoll_event event = { EPOLLIN | EPOLLET, { .u64 = make_tag(0, 0) } };
	uint32_t ready_set = load_relaxed(&set->ready_set);

	if (ready_set)
		sys(SYS_epoll_ctl, fd, EPOLL_CTL_MOD, ready_set_doorbell(ready_set), &event);
}

/* Leaves the kernel with all that the table's sockets and sets need, and takes them out of it. */
static void empty_table(enum reason reason)
{
	for_each_fd(fd, file, FILE_SOCKET) {
		struct sock *sock = as_sock(file_get(fd, FILE_SOCKET));

		sock_escape(sock, fd, reason);
		if (sock_kind(sock) == FILE_LISTENER) {
			shared_lock(&sock_state(sock)->lock);
			registrations_restore(sock, false);
			shared_unlock(&sock_state(sock)->lock);
		}
		table_replace(file, NULL);
		file_put(file);
	}
	for_each_fd(fd, file, FILE_EPOLL) {
		quiet_doorbell(as_set(file_get(fd, FILE_EPOLL)), fd);
		table_replace(file, NULL);
		file_put(file);
	}
}

static void wake_users(struct file *file)
{
	uint32_t kind = load_acquire(&file->kind);

	if (kind & FILE_ACCELERATED)
		ready_sets_notify(as_sock(file)->id);
	else if (kind == FILE_EPOLL && load_relaxed(&as_set(file)->ready_set))
		ready_set_ring(load_relaxed(&as_set(file)->ready_set));
}

static void nap(void)
{
	const struct timespec time = to_timespec(MILLISECOND);

	sys(SYS_nanosleep, &time, NULL);
}

/* Each thread that waits in the shim wakes, finds it disabled, and waits in the kernel instead. */
static void recall_threads(const struct held_files *held)
{
	uint64_t deadline = clock_now() + RECALL_TIMEOUT;

	for (size_t i = 0; i < held->count; i++) {
		while (atomic_load(&held->files[i]->refs) > 1 && clock_now() < deadline) {
			wake_users(held->files[i]);
			nap();
		}
	}
}

static void disable_shim(enum reason reason)
{
	struct held_files held;

	log_at(LOG_INFO, "leaving all to the kernel: %s", reason_text(reason));
	call_enter();
	process_lock();
	held = hold_files();
	process_leave_sockets(reason);
	process_unlock();
	for (size_t i = 0; i < held.count; i++) {
		if (load_acquire(&held.files[i]->kind) == FILE_LISTENER)
			listener_await_empty_queue(as_sock(held.files[i]));
	}

	process_lock();
	atomic_store(&shim_is_disabled, true);
	empty_table(reason);
	process_unlock();
	recall_threads(&held);

	process_lock();
	/* Again, for what those threads were accepting. */
	empty_table(reason);
	put_files(&held);
	session_leave();
	/* Closing one of the write log's would drop the program's record locks on that file. */
	for_each_fd(fd, file, settings.pmem_directory ? 0 : FILE_OWN)
		own_close(container_of(file, struct own_fd, file));
	signals_give_back();
	process_unlock();
	call_leave();
	/* A thread that has just let go of its socket may be unblocking a signal. */
	if (held.count && !__libc_single_threaded)
		nap();
}

static bool has_waiting_clients(void)
{
	for_each_fd(fd, file, FILE_LISTENER) {
		if (listener_waiting(as_sock(file)->endpoint))
			return true;
	}
	return false;
}

bool process_give_up_descriptors(void)
{
	static bool begun;
	bool may;

	process_lock();
	/* disable_shim() would leave the write log's descriptors open, and all others with them. */
	may = !begun && !settings.pmem_directory && !load_relaxed(&shim_is_disabled) &&
	      !has_waiting_clients();
	/* A client may join a queue until its listener has been retired. */
	for_each_fd(fd, file, may ? FILE_LISTENER : 0)
		fd_escape(fd, REASON_resources);
	may = may && !has_waiting_clients();
	begun |= may;
	process_unlock();
	if (!may)
		return false;
	elide_forbid(REFUSED_memory);
	pin_lift();
	disable_shim(REASON_resources);
	return true;
}

static void before_filter(bool spares_sockets)
{
	persist_forbid();
	elide_forbid(REFUSED_confined);
	pin_lift();
	if (!spares_sockets && !load_relaxed(&shim_is_disabled))
		disable_shim(REASON_seccomp);
}

void process_heed_inherited_filter(void)
{
	if (!seccomp_is_inherited())
		return;
	atomic_store(&shim_is_disabled, !seccomp_spares_sockets(NULL));
	before_filter(true);
}

/* Both system calls take the filter as their third argument. */
static long install(long number, const long *arguments, const struct sock_fprog *filter)
{
	return unchecked_sys(number, arguments[0], arguments[1], filter, arguments[3],
			     arguments[4]);
}

/* @filter is NULL for strict mode. */
static long install_with_care(long number, const long *arguments, const struct sock_fprog *filter)
{
	const struct call_set stopped = seccomp_calls_stopped_by(filter);
	const bool spares_sockets = seccomp_spares_sockets(&stopped);
	/* A vfork child must leave its parent's state alone, and will soon exec. */
	const bool in_parents_memory = !load_relaxed(&shim_is_disabled) && in_vfork_child();
	struct call_set news = { { 0 } };
	struct sock_fprog marked = { 0 };
	long result;

	if (!in_parents_memory)
		before_filter(spares_sockets);
	else if (!spares_sockets)
		process_cut_off_vfork_child();
	if (filter && filter->len <= BPF_MAXINSNS - SECCOMP_MARK_STEPS) {
		marked.len = filter->len + SECCOMP_MARK_STEPS;
		marked.filter = scratch_take(marked.len * sizeof(*marked.filter));
	}
	if (marked.filter)
		seccomp_mark(marked.filter, filter, spares_sockets);
	if (!in_parents_memory)
		news = seccomp_forbid(&stopped);
	result = install(number, arguments, marked.filter ? &marked : filter);
	if (result < 0)
		seccomp_allow_again(&news);
	if (marked.filter)
		scratch_return(marked.filter);
	return result;
}

long process_set_seccomp(long number, const long *arguments)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	const struct sock_fprog *filter = (const struct sock_fprog *)arguments[2];
	bool strict, filtering;

	if (number == SYS_prctl) {
		strict = arguments[1] == SECCOMP_MODE_STRICT;
		filtering = arguments[1] == SECCOMP_MODE_FILTER;
	} else {
		strict = (unsigned)arguments[0] == SECCOMP_SET_MODE_STRICT &&
			 !(unsigned)arguments[1] && !filter;
		filtering = (unsigned)arguments[0] == SECCOMP_SET_MODE_FILTER;
	}
	/* libseccomp and others learn what the kernel supports from calls that must fail. */
	if (!strict && !(filtering && filter && filter->filter && filter->len))
		return install(number, arguments, filter);
	process_start();
	return install_with_care(number, arguments, strict ? NULL : filter);
}
