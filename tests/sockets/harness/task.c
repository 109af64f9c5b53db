#include "../suite.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/select.h>
#include <sys/syscall.h>

struct task {
	pthread_t thread;
	task_call *call;
	int fd;
	atomic_int tid;
	atomic_bool done;
	long result;
	int error;
};

static void *run_task(void *argument)
{
	struct task *task = argument;
	sigset_t child_signal;

	/* While posix_spawn() blocks signals, even an ignored SIGCHLD would cut this call short. */
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	pthread_sigmask(SIG_BLOCK, &child_signal, NULL);
	task->tid = gettid();
	task->result = task->call(task->fd);
	task->error = errno;
	task->done = true;
	return NULL;
}

struct task *task_start(task_call *call, int fd)
{
	struct task *task = calloc(1, sizeof(*task));

	if (!task)
		fail_at(HERE, "no memory for a task");
	task->call = call;
	task->fd = fd;
	assert_returns(pthread_create(&task->thread, NULL, run_task, task), 0);
	await(task->tid != 0);
	return task;
}

static void assert_unfinished(const struct task *task)
{
	if (task->done)
		fail_at(HERE, "a call that should block gave %ld (errno: %s)", task->result,
			strerror(task->error));
}

/*
 * With ACCEL_TAKEOVER, a call may first wait for acceld's answer, in a ppoll() of one of the shim's
 * own descriptors. Those lie at FD_SETSIZE or above.
 */
static bool waits_for_acceld(pid_t tid)
{
	char path[64], line[128] = "", *rest;

	if (!getenv("ACCEL_TAKEOVER"))
		return false;
	(void)snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", tid);
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	ssize_t length = read(fd, line, sizeof(line) - 1);

	close(fd);
	if (length <= 0)
		return false;
	/* It may have had its answer since it was seen asleep. */
	if (strncmp(line, "running", strlen("running")) == 0)
		return true;
	if (strtol(line, &rest, 10) != SYS_ppoll)
		return false;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	const struct pollfd *entries = (const struct pollfd *)strtoul(rest, &rest, 16);

	return strtoul(rest, NULL, 16) == 1 && entries->fd >= FD_SETSIZE;
}

static bool is_blocked(const struct task *task)
{
	return is_asleep(task->tid) && !waits_for_acceld(task->tid);
}

static bool task_sleeps(const struct task *task)
{
	assert_unfinished(task);
	return is_blocked(task);
}

struct task *task_block(task_call *call, int fd)
{
	struct task *task = task_start(call, fd);
	int sightings = 0;

	/*
	 * See it asleep three times in a row: once could be a short sleep on its way into the call.
	 */
	await((sightings = task_sleeps(task) ? sightings + 1 : 0) == 3);
	return task;
}

void assert_still_blocked(struct task *task)
{
	usleep(QUIET_MS * 1000);
	assert_unfinished(task);
}

bool task_comes_to_rest(struct task *task)
{
	await(task->done || is_blocked(task));
	return task->done;
}

long task_finish(struct task *task)
{
	await(task->done);
	assert_returns(pthread_join(task->thread, NULL), 0);
	long result = task->result;
	int error = task->error;

	free(task);
	errno = error;
	return result;
}

void task_cancel(struct task *task)
{
	void *result = NULL;

	assert_returns(pthread_cancel(task->thread), 0);
	await(pthread_tryjoin_np(task->thread, &result) == 0);
	assert_ptr_equal(result, PTHREAD_CANCELED);
	free(task);
}

void task_kill(struct task *task, int number)
{
	assert_returns(pthread_kill(task->thread, number), 0);
}

void task_signal(struct task *task, int number)
{
	int before = signals_counted();

	task_kill(task, number);
	await(signals_counted() > before);
}

long task_interrupt(struct task *task, int number)
{
	/* The signals are few and far apart, so that a call that misses most of them fails. */
	for (int tries = 0; tries < 4 && !task->done; tries++) {
		int64_t next = now_ms() + WAIT_LIMIT_MS / 8;

		pthread_kill(task->thread, number);
		await(task->done || now_ms() > next);
	}
	return task_finish(task);
}

long call_recv(int fd)
{
	char bytes[64];

	return recv(fd, bytes, sizeof(bytes), 0);
}

long call_accept(int fd)
{
	return accept(fd, NULL, NULL);
}

long call_send_on(int fd)
{
	static const char zeros[4096];

	for (size_t total = 0; total < BEYOND_BUFFERS;) {
		ssize_t count = send(fd, zeros, sizeof(zeros), MSG_NOSIGNAL);

		if (count <= 0)
			return count;
		total += count;
	}
	fail_at(HERE, "send never blocked");
}

long call_poll_in(int fd)
{
	struct pollfd entry = { .fd = fd, .events = POLLIN };
	int ready = poll(&entry, 1, -1);

	return ready == 1 ? entry.revents : ready;
}

long call_select_in(int fd)
{
	fd_set readable;

	FD_ZERO(&readable);
	FD_SET(fd, &readable);
	return select(fd + 1, &readable, NULL, NULL, NULL);
}

long call_epoll_wait(int set)
{
	struct epoll_event event;
	int ready = epoll_wait(set, &event, 1, -1);

	return ready == 1 ? event.data.fd : ready;
}

long call_drain(int fd)
{
	return stream_drain(fd);
}

long call_echo(int fd)
{
	char bytes[4096];
	long total = 0;
	int count;

	while ((count = must(read(fd, bytes, sizeof(bytes)))) > 0) {
		assert_returns(write(fd, bytes, count), count);
		total += count;
	}
	return total;
}
