#include "slowpath/supervisor/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/util/descriptors.h"
#include "slowpath/util/service_manager.h"

#define START_TIMEOUT_MS 60000
#define STOP_TIME (2 * SECOND)
#define FIRST_BACK_OFF (10 * MILLISECOND)
#define LONGEST_BACK_OFF (5 * SECOND)

/*
 * The first start is retried, since the fast path of a killed acceld, and then the kernel, release
 * the device a little late.
 */
#define START_TRIES 5

static bool find_program(struct supervisor *supervisor)
{
	ssize_t length = readlink("/proc/self/exe", supervisor->path, PATH_MAX);
	char *slash = length > 0 ? memrchr(supervisor->path, '/', (size_t)length) : NULL;

	if (slash)
		memcpy(slash + 1, FAST_PATH_PROGRAM, sizeof(FAST_PATH_PROGRAM));
	return (slash && !access(supervisor->path, X_OK)) ||
	       fail("cannot run %s: %s; install it beside acceld",
		    slash ? supervisor->path : FAST_PATH_PROGRAM, strerror(errno));
}

/*
 * Runs in the child. SIGINT stays blocked: after Ctrl-C, acceld still needs the fast path to send
 * its last segments.
 */
static void exec_fast_path(struct supervisor *supervisor, int link_fd, pid_t parent)
{
	struct link_message message = { .version = LINK_VERSION, .op = LINK_FAILED };
	sigset_t signals;

	/*
	 * Die with acceld. A stopped or hung fast path would not see the link close, and would keep
	 * the arenas.
	 */
	prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigprocmask(SIG_SETMASK, &signals, NULL);
	/* libxdp and libbpf would print their own lines. */
	if (supervisor->netdev->ops == &xdp_ops && !getenv("ACCEL_DPDK_LOG"))
		dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
	unsetenv("LD_PRELOAD");
	unsetenv("NOTIFY_SOCKET");

	if (supervisor->cpus)
		sched_setaffinity(0, sizeof(*supervisor->cpus), supervisor->cpus);
	/* Pass on no descriptor that acceld inherited. */
	close_range(LINK_FD, ~0u, CLOSE_RANGE_CLOEXEC);
	if (dup2(link_fd, LINK_FD) == LINK_FD && !fcntl(LINK_FD, F_SETFD, 0))
		execl(supervisor->path, FAST_PATH_PROGRAM, (char *)NULL);
	snprintf(message.text, sizeof(message.text),
		 "cannot run " FAST_PATH_PROGRAM ": %s; reinstall accel", strerror(errno));
	message_send(link_fd, &message, sizeof(message), NULL, 0);
	_exit(EXIT_FAILURE);
}

static void on_link(struct watch *watch);

/* Queues the messages that a new fast path reads first. */
static bool send_start(struct supervisor *supervisor, int link_fd)
{
	struct netdev *netdev = supervisor->netdev;
	const struct port_rings *rings = &netdev->rings;
	struct link_message message = { LINK_VERSION, LINK_START, rings->count };
	struct fd_list fds = {
		3, { supervisor->shm_fd, supervisor->fast_doorbell, supervisor->doorbell_watch.fd }
	};
	bool sent;

	if (netdev->ops->prepare)
		netdev->ops->prepare(netdev, message.text);
	sent = message_send(link_fd, &message, sizeof(message), &fds, 0) > 0;
	message = (struct link_message){ LINK_VERSION, LINK_RING, rings->bytes };
	for (uint32_t i = 0; sent && i < rings->count; i++) {
		fds = (struct fd_list){ 2, { rings->fds[i], rings->readers } };
		sent = message_send(link_fd, &message, sizeof(message), &fds, 0) > 0;
	}
	return sent;
}

static bool spawn(struct supervisor *supervisor)
{
	const struct timeval send_timeout = { .tv_usec = WATCHDOG_INTERVAL };
	pid_t parent = getpid();
	int pair[2];

	supervisor->failure[0] = '\0';
	supervisor->started_at = clock_now();
	scaling_start(&supervisor->scaling, supervisor->scaling_policy, supervisor->stack->shm,
		      supervisor->started_at);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair))
		return false;
	setsockopt(pair[0], SOL_SOCKET, SO_SNDTIMEO, &send_timeout, sizeof(send_timeout));
	supervisor->child = loop_add(&supervisor->link_watch, pair[0], on_link) &&
					    send_start(supervisor, pair[0])
				    ? fork_with_descriptor(&pair[1])
				    : -1;
	if (!supervisor->child)
		exec_fast_path(supervisor, pair[1], parent);
	close(pair[1]);
	if (supervisor->child < 0) {
		snprintf(supervisor->failure, sizeof(supervisor->failure),
			 "cannot start " FAST_PATH_PROGRAM ": %s; check acceld's limits",
			 strerror(errno));
		loop_remove(&supervisor->link_watch);
		supervisor->child = 0;
	}
	watchdog_start(&supervisor->watchdog, supervisor->stack->shm, supervisor->child,
		       probe_thread, supervisor->started_at);
	stat_set(supervisor->stack->stats, fastpath_pid, (uint64_t)supervisor->child);
	supervisor->on_spawn(supervisor);
	return supervisor->child;
}

/* Kills the fast path and waits until it has ended, but leaves it to be reaped. */
static void kill_child(struct supervisor *supervisor)
{
	siginfo_t ignored;

	kill(supervisor->child, SIGKILL);
	waitid(P_PID, (id_t)supervisor->child, &ignored, WEXITED | WNOWAIT);
}

static bool child_is_gone(struct supervisor *supervisor)
{
	siginfo_t exited = { 0 };

	return !supervisor->child ||
	       waitid(P_PID, (id_t)supervisor->child, &exited, WEXITED | WNOWAIT | WNOHANG) ||
	       exited.si_pid;
}

/*
 * @waited is how long the fast path has kept acceld waiting. After a kill, on_link() restarts it.
 */
static void kill_child_if_hung(struct supervisor *supervisor, uint64_t waited, uint64_t now)
{
	if ((!watchdog_check(&supervisor->watchdog, supervisor->ready, now) &&
	     !watchdog_is_overdue(&supervisor->watchdog, waited, now)) ||
	    child_is_gone(supervisor))
		return;
	snprintf(supervisor->failure, sizeof(supervisor->failure),
		 "the fast path has hung; starting another");
	stat_add(supervisor->stack->stats, fastpath_hangs, 1);
	kill_child(supervisor);
}

static bool holder_is_gone(struct supervisor *supervisor, uint64_t waited)
{
	uint64_t now = clock_now();

	service_keep_alive(now);
	if (supervisor->child)
		kill_child_if_hung(supervisor, waited, now);
	return child_is_gone(supervisor);
}

/* The supervisor of the fast path with which this process shares spinlocks. */
static struct supervisor *lock_supervisor;

static bool lock_holder_is_gone(uint64_t waited)
{
	return holder_is_gone(lock_supervisor, waited);
}

static int reap(struct supervisor *supervisor)
{
	struct daemon_shm *shm = supervisor->stack->shm;
	int status = 0;

	kill(supervisor->child, SIGKILL);
	waitpid(supervisor->child, &status, 0);
	loop_remove(&supervisor->link_watch);
	supervisor->child = 0;
	supervisor->ready = false;
	store_relaxed(&shm->messages_done, load_relaxed(&shm->messages_sent));
	store_relaxed(&shm->cores_active, 0);
	stat_set(&shm->fast[0].stats, link_up, 0);
	stat_set(supervisor->stack->stats, fastpath_pid, 0);
	stack_fast_path_died(supervisor->stack);
	return status;
}

static void schedule_restart(struct supervisor *supervisor)
{
	uint64_t now = clock_now();
	uint64_t back_off = supervisor->ready ? supervisor->back_off : 2 * supervisor->back_off;

	supervisor->back_off = now - supervisor->started_at > LONGEST_BACK_OFF
				       ? 0
				       : clamp(back_off, FIRST_BACK_OFF, LONGEST_BACK_OFF);
	supervisor->restart_at = now + supervisor->back_off;
}

/* Returns false once the fast path has hung up. */
static bool read_link(struct supervisor *supervisor)
{
	struct netdev *netdev = supervisor->netdev;
	struct link_message message;
	ssize_t got = message_receive(supervisor->link_watch.fd, &message, sizeof(message), NULL,
				      MSG_DONTWAIT);

	if (got != sizeof(message))
		return got == -EAGAIN || got == -ECONNRESET;
	if (message.op == LINK_FAILED) {
		snprintf(supervisor->failure, sizeof(supervisor->failure), "%.*s",
			 LINK_TEXT_MAX - 1, message.text);
	} else if (message.op == LINK_READY && !supervisor->ready) {
		if (netdev->ops->started && !netdev->ops->started(netdev)) {
			stop_with_failure(supervisor->run_state);
			return true;
		}
		supervisor->ready = true;
		supervisor->on_ready(supervisor);
		stack_fast_path_started(supervisor->stack);
	}
	return true;
}

static void on_link(struct watch *watch)
{
	struct supervisor *supervisor = container_of(watch, struct supervisor, link_watch);
	int status;

	if (read_link(supervisor))
		return;
	schedule_restart(supervisor);
	status = reap(supervisor);
	if (supervisor->failure[0])
		log_line("%s", supervisor->failure);
	else if (WIFSIGNALED(status))
		log_line("the fast path has stopped (%s); starting another",
			 strsignal(WTERMSIG(status)));
}

static void on_doorbell(struct watch *watch)
{
	eventfd_t count;

	eventfd_read(watch->fd, &count);
}

static bool start_and_wait(struct supervisor *supervisor)
{
	if (!spawn(supervisor))
		return false;
	while (!supervisor->ready && !supervisor->run_state->failed) {
		struct pollfd link = { .fd = supervisor->link_watch.fd, .events = POLLIN };

		if (TEMP_FAILURE_RETRY(poll(&link, 1, START_TIMEOUT_MS)) != 1 ||
		    !read_link(supervisor)) {
			reap(supervisor);
			return false;
		}
	}
	return true;
}

bool supervisor_start(struct supervisor *supervisor)
{
	supervisor->link_watch.fd = -1;
	supervisor->restart_at = NEVER;
	if (!netdev_is_present(supervisor->netdev))
		return true;
	if (!find_program(supervisor))
		return false;
	lock_supervisor = supervisor;
	spin_holder_is_gone = lock_holder_is_gone;
	supervisor->fast_doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (supervisor->fast_doorbell < 0 ||
	    !loop_add(&supervisor->doorbell_watch, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
		      on_doorbell))
		return fail("cannot make an eventfd: %s; check acceld's limits", strerror(errno));
	for (int tries = 0; tries < START_TRIES; tries++) {
		if (start_and_wait(supervisor))
			return supervisor->ready;
	}
	return fail("%s", supervisor->failure[0] ? supervisor->failure
						 : FAST_PATH_PROGRAM
				  " did not start; run again with ACCEL_DPDK_LOG=1 to see why");
}

uint64_t supervisor_serve(struct supervisor *supervisor, uint64_t now)
{
	if (now >= supervisor->restart_at) {
		supervisor->restart_at = NEVER;
		stat_add(supervisor->stack->stats, fastpath_restarts, 1);
		if (!spawn(supervisor))
			schedule_restart(supervisor);
	}
	if (!supervisor->child)
		return supervisor->restart_at;
	kill_child_if_hung(supervisor, 0, now);
	if (!supervisor->ready)
		return supervisor->watchdog.next_check;
	if (scaling_serve(&supervisor->scaling, now))
		eventfd_write(supervisor->fast_doorbell, 1);
	return min_of(scaling_deadline(&supervisor->scaling), supervisor->watchdog.next_check);
}

void supervisor_stop(struct supervisor *supervisor)
{
	const struct timespec nap = to_timespec(MILLISECOND);
	uint64_t deadline = clock_now() + STOP_TIME;

	if (!supervisor->child)
		return;
	supervisor_wake_fast_path(supervisor);
	while (supervisor->ready && ring_peek(&supervisor->stack->shm->outgoing) &&
	       clock_now() < deadline)
		nanosleep(&nap, NULL);
	shutdown(supervisor->link_watch.fd, SHUT_WR);
	while (!child_is_gone(supervisor) && clock_now() < deadline)
		nanosleep(&nap, NULL);
	reap(supervisor);
}

bool supervisor_is_ready(const struct supervisor *supervisor)
{
	return supervisor->ready;
}

void supervisor_rescale(struct supervisor *supervisor)
{
	scaling_adjust(&supervisor->scaling, supervisor->scaling_policy);
}

void supervisor_wake_fast_path(struct supervisor *supervisor)
{
	_Atomic uint32_t *asleep = &supervisor->stack->shm->fast[0].asleep;

	/* The core sets `asleep` and then looks for work, so at least one side sees the other. */
	full_fence();
	if (atomic_load(asleep) && atomic_exchange(asleep, 0))
		eventfd_write(supervisor->fast_doorbell, 1);
}

uint32_t supervisor_send(struct supervisor *supervisor, enum link_op op, uint32_t program,
			 uint32_t ready_set, const struct fd_list *fds)
{
	const struct link_message message = { LINK_VERSION, op, program, ready_set, "" };
	uint64_t start = clock_now();
	ssize_t sent;

	/*
	 * Captures are sent before the fast path is ready, so that they get its first frame. They
	 * are too few to fill the link.
	 */
	if (op == LINK_CAPTURE ? !supervisor->child : !supervisor->ready)
		return atomic_load(&supervisor->stack->shm->messages_sent);
	do
		sent = message_send(supervisor->link_watch.fd, &message, sizeof(message), fds, 0);
	while (sent == -EAGAIN && !holder_is_gone(supervisor, clock_now() - start));
	/* A fast path that has missed a message must not go on. on_link() restarts it. */
	if (sent < 0)
		kill_child(supervisor);
	return atomic_fetch_add(&supervisor->stack->shm->messages_sent, 1) + 1;
}

bool supervisor_has_read(const struct supervisor *supervisor, uint32_t ticket)
{
	return !seq_before(atomic_load(&supervisor->stack->shm->messages_done), ticket);
}
