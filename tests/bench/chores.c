/*
 * A program with no sockets, that does little but call what a shim might intercept. It shows what
 * being preloaded costs a program that gains nothing by it.
 */
#include <err.h>
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/bench/tool.h"

#define SLOTS 1024 /* blocks that are alive at once */
#define LARGEST_BLOCK (4 * KIB)
#define PIPED_BYTES 64
#define CALLS_BETWEEN_CLOCKS 1024
#define WARM_UP_MS 10

static const char purpose[] =
	"Repeats a job of the given parts for the milliseconds on each input line, until a 0.\n"
	"Prints its totals as a line of JSON when ready, after each turn, and at the end.";

static uint64_t allocations, copies, transfers, programs;
static const struct setting settings[] = {
	{ "--allocations", &allocations, 0, MILLION, "pairs of free and malloc, 8 bytes to 4 KiB" },
	{ "--copies", &copies, 0, MILLION, "calls of memcpy, 8 bytes to 4 KiB" },
	{ "--transfers", &transfers, 0, MILLION, "writes and reads of 64 bytes through a pipe" },
	{ "--programs", &programs, 0, MILLION, "runs of /bin/true" },
	{ NULL },
};

static size_t sizes[SLOTS - 1]; /* one fewer, so that a slot's size changes */
static size_t next_size, next_slot;
static uint8_t *blocks[SLOTS], *source, *target;
static int pipe_ends[2];
static uint64_t jobs, time_taken;

/* Sizes are log-uniform, so most are small, as in real programs. */
static void draw_sizes(void)
{
	srand48(1);
	for (size_t i = 0; i < SLOTS - 1; i++) {
		size_t least = LARGEST_BLOCK / 2 >> lrand48() % 9;

		sizes[i] = least + (size_t)lrand48() % least;
	}
}

static size_t some_size(void)
{
	if (++next_size == SLOTS - 1)
		next_size = 0;
	return sizes[next_size];
}

static void allocate(void)
{
	uint8_t **block = &blocks[next_slot++ % SLOTS];

	free(*block);
	*block = malloc(some_size());
	if (!*block)
		errx(EXIT_FAILURE, "out of memory");
	**block = 1;
}

static void transfer(void)
{
	if (write(pipe_ends[1], source, PIPED_BYTES) != PIPED_BYTES ||
	    read(pipe_ends[0], target, PIPED_BYTES) != PIPED_BYTES)
		err(EXIT_FAILURE, "the pipe");
}

static void run_program(void)
{
	char *argv[] = { "/bin/true", NULL };
	int status;
	pid_t pid;

	if (posix_spawn(&pid, argv[0], NULL, NULL, argv, environ) || waitpid(pid, &status, 0) < 0 ||
	    status)
		errx(EXIT_FAILURE, "%s failed", argv[0]);
}

static void do_job(void)
{
	for (uint64_t i = 0; i < allocations; i++)
		allocate();
	for (uint64_t i = 0; i < copies; i++)
		memcpy(target, source, some_size());
	for (uint64_t i = 0; i < transfers; i++)
		transfer();
	for (uint64_t i = 0; i < programs; i++)
		run_program();
	jobs++;
}

static void work(uint64_t ms)
{
	uint64_t batch =
		programs ? 1 : 1 + CALLS_BETWEEN_CLOCKS / (allocations + copies + transfers);
	uint64_t start = nanoseconds_now(), taken;

	do {
		for (uint64_t i = 0; i < batch; i++)
			do_job();
		taken = nanoseconds_now() - start;
	} while (taken < ms * MILLION);
	time_taken += taken;
}

static void report(void)
{
	printf("{\"requests\": %" PRIu64 ", \"seconds\": %.6f}\n", jobs,
	       (double)time_taken / NANOSECONDS);
	fflush(stdout);
}

int main(UNUSED int argc, char **argv)
{
	read_options(argv, purpose, settings);
	if (!(allocations + copies + transfers + programs))
		errx(BAD_USAGE, "the job has no parts; see --help");
	draw_sizes();
	source = new_buffer(LARGEST_BLOCK);
	target = new_buffer(LARGEST_BLOCK);
	must(pipe(pipe_ends), "pipe");
	/*
	 * The first job's children write statistics, which prove that they have the shim. The timed
	 * ones must not.
	 */
	do_job();
	unsetenv("ACCEL_STATS");
	work(WARM_UP_MS);
	jobs = time_taken = 0;
	report();
	for (uint64_t ms; (ms = read_run_length()); report())
		work(ms);
	report();
	return EXIT_SUCCESS;
}
