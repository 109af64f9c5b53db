#include "../suite.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>

static _Atomic long *steps;

void *shared_memory(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	assert_true(memory != MAP_FAILED);
	return memory;
}

_Atomic long *shared_counter(void)
{
	return shared_memory(sizeof(long));
}

__attribute__((constructor)) static void share_steps(void)
{
	steps = shared_counter();
}

void step_reach(int step)
{
	*steps = step;
}

int step_reached(void)
{
	return (int)*steps;
}

pid_t child_start_by(pid_t (*split)(void), child_main *run, int fd)
{
	pid_t child = must(split());

	if (child == 0) {
		run(fd);
		_exit(EXIT_SUCCESS);
	}
	return child;
}

pid_t child_start(child_main *run, int fd)
{
	return child_start_by(fork, run, fd);
}

pid_t child_start_by_vfork(child_main *run, int fd)
{
	/* NOLINTBEGIN(clang-analyzer-*.vfork,clang-analyzer-unix.Vfork): real programs do this. */
	pid_t child = vfork();

	if (child == 0) {
		run(fd);
		_exit(EXIT_FAILURE);
	}
	/* NOLINTEND(clang-analyzer-*.vfork,clang-analyzer-unix.Vfork) */
	return must(child);
}

bool is_asleep(pid_t id)
{
	char path[64];
	char line[128] = "";

	(void)snprintf(path, sizeof(path), "/proc/%d/stat", id);
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	ssize_t length = read(fd, line, sizeof(line) - 1);

	close(fd);
	return length > 0 && strstr(line, ") S ");
}

pid_t child_block(child_main *run, int fd)
{
	pid_t child = child_start(run, fd);
	int sightings = 0;

	await((sightings = is_asleep(child) ? sightings + 1 : 0) == 3);
	return child;
}

static int reap(pid_t child)
{
	int status;

	await(must(waitpid(child, &status, WNOHANG)) == child);
	return status;
}

void child_finish(pid_t child)
{
	int status = reap(child);

	if (WIFSIGNALED(status))
		fail_at(HERE, "\na child was ended by SIG%s", sigabbrev_np(WTERMSIG(status)));
	assert_int_equal(WEXITSTATUS(status), EXIT_SUCCESS);
}

void child_kill(pid_t child)
{
	must(kill(child, SIGKILL));
	assert_int_equal(reap(child), SIGKILL);
}

void child_idles(int fd)
{
	(void)fd;
	for (;;)
		pause();
}

void set_cloexec(int fd)
{
	assert_returns(fcntl(fd, F_SETFD, FD_CLOEXEC), 0);
}
