#include "slowpath/net/socket_stock.h"

#include <errno.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/base/log.h"

/* A batch is twice as large as the last of its kind, if that was used up within BATCH_LIFE. */
#define SMALLEST_BATCH 4u
#define BATCH_LIFE SECOND

/*
 * A child in a cgroup that is frozen or throttled may run late, or not at all, and acceld waits for
 * it up to CHILD_TIMEOUT. What it takes beyond PROMPT_CHILD puts its user in debt, for
 * DEBT_PER_WAIT times as long. No child is started for a user with more than MOST_DEBT.
 */
#define CHILD_TIMEOUT SECOND
#define PROMPT_CHILD (20 * MILLISECOND)
#define DEBT_PER_WAIT 60
#define MOST_DEBT (30 * SECOND)

static int new_socket(const struct socket_origin *origin)
{
	return socket(origin->family, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

/* The child shares acceld's descriptors, and of its private memory only has a copy. */
static void run_child(struct socket_batch *shared)
{
	syscall(SYS_setfsgid, shared->origin.group);
	syscall(SYS_setfsuid, shared->origin.owner);
	while (shared->count < shared->size &&
	       (shared->fds[shared->count] = new_socket(&shared->origin)) >= 0)
		shared->count++;
	_exit(errno);
}

/* Containers often forbid clone3(), so it is used only where a cgroup needs it. */
static pid_t start_child(int cgroup, int *pidfd)
{
	struct clone_args how = { .flags = CLONE_FILES | CLONE_PIDFD | CLONE_INTO_CGROUP,
				  .pidfd = (uintptr_t)pidfd,
				  .cgroup = (uint64_t)cgroup };

	return (pid_t)(cgroup >= 0 ? syscall(SYS_clone3, &how, sizeof(how))
				   : syscall(SYS_clone, CLONE_FILES | CLONE_PIDFD, 0, pidfd, 0, 0));
}

/* Returns @user's record or a free one, or NULL if no child may be started. */
static struct slow_user *admit_child(struct socket_stock *stock, uid_t user, uint64_t now)
{
	struct slow_user *unused = NULL;

	for (struct slow_user *at = stock->slow; at < stock->slow + STOCK_BATCHES; at++) {
		if (!at->in_debt_until)
			unused = at;
		else if (at->user == user)
			return at->child || at->in_debt_until > now + MOST_DEBT ? NULL : at;
	}
	return unused;
}

static void charge(struct slow_user *record, uid_t user, uint64_t wait)
{
	if (wait <= PROMPT_CHILD)
		return;
	record->user = user;
	record->in_debt_until =
		max_of(record->in_debt_until, clock_now()) + DEBT_PER_WAIT * (wait - PROMPT_CHILD);
}

/* Has a child fill @shared. Returns the errno that explains an empty batch. */
static int fill_by_child(struct socket_stock *stock, struct socket_batch *shared, int cgroup)
{
	const uint64_t start = clock_now();
	struct slow_user *record = admit_child(stock, shared->origin.owner, start);
	struct pollfd end = { .events = POLLIN };
	pid_t child = record ? start_child(cgroup, &end.fd) : -1;
	int status = 0, ended;

	if (!child)
		run_child(shared);
	if (child < 0)
		return record ? errno : ETIMEDOUT;
	while ((ended = poll(&end, 1, CHILD_TIMEOUT / MILLISECOND)) < 0 && errno == EINTR)
		continue;
	close(end.fd);
	if (ended > 0 && waitpid(child, &status, __WALL) == child && WIFEXITED(status)) {
		charge(record, shared->origin.owner, clock_now() - start);
		return WEXITSTATUS(status);
	}
	if (ended <= 0) {
		kill(child, SIGKILL);
		record->child = child;
	}
	/* A killed child may have made one socket whose number is lost, so that must stay rare. */
	charge(record, shared->origin.owner, CHILD_TIMEOUT);
	return ETIMEDOUT;
}

static void explain_failure(struct socket_stock *stock, int error)
{
	if (error != stock->error)
		log_line("cannot make a socket with a program's cgroup and user: %s, so its "
			 "connections stay with the kernel; %s",
			 strerror(error),
			 error == ENOSYS || error == EPERM || error == EACCES
				 ? "allow acceld the clone3 system call, and CAP_DAC_OVERRIDE"
				 : "check the limits of acceld and of that cgroup");
	stock->error = error;
}

static void refill(struct socket_stock *stock, struct socket_batch *batch, int cgroup)
{
	struct socket_batch *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
					   MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int error;

	if (shared == MAP_FAILED)
		return;
	*shared = *batch;
	shared->size = clamp(2 * batch->size, SMALLEST_BATCH, LARGEST_BATCH);
	error = fill_by_child(stock, shared, cgroup);
	*batch = *shared;
	batch->expires_at = clock_now() + BATCH_LIFE;
	munmap(shared, sizeof(*shared));
	if (!batch->count)
		explain_failure(stock, error);
}

static void discard(struct socket_batch *batch)
{
	while (batch->count)
		close(batch->fds[--batch->count]);
	batch->size = 0;
	batch->expires_at = 0;
}

/* Returns the batch for @origin. If there is none, the one that expires first makes way. */
static struct socket_batch *batch_for(struct socket_stock *stock,
				      const struct socket_origin *origin)
{
	struct socket_batch *oldest = stock->batches;

	for (struct socket_batch *at = stock->batches; at < stock->batches + STOCK_BATCHES; at++) {
		if (at->origin.family == origin->family && at->origin.owner == origin->owner &&
		    at->origin.group == origin->group && at->origin.cgroup == origin->cgroup)
			return at;
		if (at->expires_at < oldest->expires_at)
			oldest = at;
	}
	discard(oldest);
	oldest->origin = *origin;
	return oldest;
}

/* Returns NULL if acceld can make the socket itself. The batch is empty after a failure. */
static struct socket_batch *filled_batch(struct socket_stock *stock,
					 const struct socket_origin *origin, int cgroup)
{
	struct socket_batch *batch;

	if (origin->cgroup == stock->own_cgroup)
		cgroup = -1;
	if (cgroup < 0 && origin->owner == geteuid() && origin->group == getegid())
		return NULL;
	batch = batch_for(stock, origin);
	if (!batch->count)
		refill(stock, batch, cgroup);
	return batch;
}

bool stock_prepare(struct socket_stock *stock, const struct socket_origin *origin, int cgroup)
{
	const struct socket_batch *batch = filled_batch(stock, origin, cgroup);

	return !batch || batch->count;
}

int stock_take(struct socket_stock *stock, const struct socket_origin *origin, int cgroup)
{
	struct socket_batch *batch = filled_batch(stock, origin, cgroup);

	if (!batch)
		return new_socket(origin);
	return batch->count ? batch->fds[--batch->count] : -1;
}

uint64_t stock_serve(struct socket_stock *stock, uint64_t now)
{
	uint64_t next = NEVER;

	for (size_t i = 0; i < STOCK_BATCHES; i++) {
		struct slow_user *slow = &stock->slow[i];
		struct socket_batch *batch = &stock->batches[i];

		if (now >= batch->expires_at)
			discard(batch);
		if (slow->child && waitpid(slow->child, NULL, __WALL | WNOHANG))
			slow->child = 0;
		if (!slow->child && now >= slow->in_debt_until)
			slow->in_debt_until = 0;
		next = min_of(next, batch->count ? batch->expires_at : NEVER);
		next = min_of(next, slow->in_debt_until ? now + BATCH_LIFE : NEVER);
	}
	return next;
}
