/* The ways to read a process's memory that do not wait for a fault. */
#include "../suite.h"

#include <dlfcn.h>
#include <linux/openat2.h>
#include <sys/ptrace.h>

static void assert_reads_through(int fd, const char *bytes, size_t offset)
{
	char *got = map_with(SIZE, MAP_SHARED | MAP_ANONYMOUS, -1);

	assert_returns(pread(fd, got, SIZE, (off_t)bytes), SIZE);
	assert_reads(got, offset, SIZE);
}

static long open_own_memory(int way)
{
	const char *path = "/proc/self/mem";
	const struct open_how how = { .flags = O_RDONLY };

	switch (way) {
	case 0:
		return open(path, O_RDONLY);
	case 1:
		return openat(must(open("/proc/self", O_PATH)), "mem", O_RDONLY);
	case 2:
		return syscall(SYS_openat, AT_FDCWD, path, O_RDONLY);
	case 3:
		return syscall(SYS_openat2, AT_FDCWD, path, &how, sizeof(how));
	case 4:
		return fileno(fopen("/proc/thread-self/mem", "re"));
	default:
		return fileno(freopen(path, "r", freopen(NULL, "r", fopen("/dev/null", "r"))));
	}
}

static void read_own_memory(int way)
{
	char *bytes = load(map_pages(2 * SIZE), 1, SIZE), untouched;
	int fd = must(open_own_memory(way));

	assert_reads_through(fd, bytes, 1);
	assert_returns(pread(fd, &untouched, 1, (off_t)bytes + 2 * SIZE - 1), 1);
	copy_into(bytes, 2, SIZE);
	assert_reads_through(fd, bytes, 2);
}

static void own_memory_file(void)
{
	lazy_pages(0);
	for (int way = 0; way < 6; way++)
		child_finish(child_start(read_own_memory, way));
}

static char *traced_bytes;

static void read_under_a_tracer(int unused)
{
	(void)unused;
	must(ptrace(PTRACE_TRACEME, 0, NULL, NULL));
	/* Enough for the default policy to begin. */
	for (int i = 0; i < 200; i++)
		copy_into(traced_bytes, 1, SIZE);
	must(raise(SIGSTOP));
	exit(EXIT_SUCCESS);
}

/* The driver runs it with the default policy. */
static void traced_from_the_start(void)
{
	char path[64];
	int status;

	traced_bytes = map_pages(SIZE);
	pid_t child = child_start(read_under_a_tracer, -1);

	assert_returns(waitpid(child, &status, 0), child);
	(void)snprintf(path, sizeof(path), "/proc/%d/mem", child);
	assert_reads_through(must(open(path, O_RDONLY)), traced_bytes, 1);
	must(ptrace(PTRACE_DETACH, child, NULL, NULL));
	child_finish(child);
}

/* As a debugger that has attached would call it. */
static void after_a_request_to_stop(void)
{
	int (*stop)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "accel_stop_eliding");
	char *bytes = lazy_pages(1);

	if (elision_forced())
		assert_int_equal(stop(), 1);
	assert_reads_through(must(BARE(openat, AT_FDCWD, "/proc/self/mem", O_RDONLY)), bytes, 1);
}

static const struct suite_case cases[] = {
	CASE(own_memory_file),
	CASE(traced_from_the_start),
	CASE(after_a_request_to_stop),
};

GROUP(inspection, cases);
