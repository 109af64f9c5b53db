/*
 * Disables the shim for good: it gives all sockets to the kernel, and from then on each hook makes
 * the program's own call and no other. This is for a seccomp filter that forbids the shim's system
 * calls (sandbox.c), for a program that needs every number below its descriptor limit, and for a
 * process with threads that must give up its arena (separation.c).
 */
#include <sys/single_threaded.h>

#include "shim/daemon/pin.h"
#include "shim/elide/elide.h"
#include "shim/process/internal.h"
#include "shim/runtime/memory.h"
#include "shim/runtime/report.h"
#include "shim/socket/readiness.h"
#include "shim/socket/wait/epoll.h"
#include "shim/socket/wait/ready_set.h"

/*
 * How long other threads get to leave the shim. One that stays longer is not killed by a filter,
 * because sys() refuses to make a forbidden call.
 */
#define RECALL_TIMEOUT SECOND

#define WAITED_ON (FILE_SOCKET | FILE_EPOLL)

/* Sockets and epoll sets, with a reference on each. Further references are other threads' calls. */
struct file_list {
	struct file **files;
	size_t count;
};

static struct file_list get_files(void)
{
	size_t most = (size_t)load_relaxed(&table_end);
	struct file_list list = { most ? scratch_take(most * sizeof(void *)) : NULL };

	for_each_fd(fd, file, WAITED_ON) {
		if (list.files && fd == load_relaxed(&file->fd))
			list.files[list.count++] = file_get(fd, WAITED_ON);
	}
	return list;
}

static void put_files(const struct file_list *list)
{
	for (size_t i = 0; i < list->count; i++)
		file_put(list->files[i]);
	if (list->files)
		scratch_return(list->files);
}

/* Hands all sockets and epoll entries to the kernel, and takes them out of the table. */
static void empty_table(enum reason reason)
{
	for_each_fd(fd, file, FILE_SOCKET) {
		struct sock *sock = as_sock(file_get(fd, FILE_SOCKET));

		sock_escape(sock, fd, reason);
		if (sock_kind(sock) == FILE_LISTENER) {
			shared_lock(&sock_state(sock)->lock, RANK_SOCKET);
			registrations_restore(sock, false);
			shared_unlock(&sock_state(sock)->lock);
		}
		table_replace(file, NULL);
		file_put(file);
	}
	for_each_fd(fd, file, FILE_EPOLL) {
		epoll_quiet_doorbell(as_set(file_get(fd, FILE_EPOLL)));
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
static void recall_threads(const struct file_list *list)
{
	uint64_t deadline = clock_now() + RECALL_TIMEOUT;

	for (size_t i = 0; i < list->count; i++) {
		while (atomic_load(&list->files[i]->refs) > 1 && clock_now() < deadline) {
			wake_users(list->files[i]);
			nap();
		}
	}
}

void disable_shim(enum reason reason)
{
	struct file_list list;

	log_at(LOG_INFO, "leaving all to the kernel: %s", reason_text(reason));
	call_enter();
	tracked_escape_all(reason, true);
	keeper_pause();
	process_lock();
	list = get_files();
	sockets_leave_to_kernel(reason);
	process_unlock();
	for (size_t i = 0; i < list.count; i++) {
		if (load_acquire(&list.files[i]->kind) == FILE_LISTENER)
			listener_await_empty_queue(as_sock(list.files[i]));
	}

	process_lock();
	atomic_store(&shim_is_disabled, true);
	empty_table(reason);
	process_unlock();
	recall_threads(&list);

	process_lock();
	/* Those threads may have accepted more connections on their way out. */
	empty_table(reason);
	put_files(&list);
	session_leave();
	/* With a write log, close only doorbells, or the program would lose its record locks. */
	for_each_fd(fd, file, FILE_OWN) {
		if (!settings.pmem_directory || ready_set_of_doorbell(file))
			own_close(container_of(file, struct own_fd, file));
	}
	signals_give_back();
	process_unlock();
	call_leave();
	/* A thread that has just released its socket may still have to unblock a signal. */
	if (list.count && !__libc_single_threaded)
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

bool give_up_descriptors(void)
{
	static bool begun;
	bool may;

	process_lock();
	/* With a write log, disable_shim() closes no descriptor, so it would not help. */
	may = !begun && !settings.pmem_directory && !load_relaxed(&shim_is_disabled) &&
	      !has_waiting_clients();
	/* Clients can join an accept queue until its listener is retired, so look twice. */
	for_each_fd(fd, file, may ? FILE_LISTENER : 0)
		fd_escape(fd, REASON_resources);
	may = may && !has_waiting_clients();
	begun |= may;
	process_unlock();
	if (!may)
		return false;
	/* Elision needs its userfaultfd, and pinning the control connection. */
	elide_forbid(REFUSED_memory);
	pin_lift();
	disable_shim(REASON_resources);
	return true;
}
