/* Runs random operations on memory in several threads, and compares the bytes with a shadow. */
#include "model.h"

#include <arpa/inet.h>
#include <getopt.h>
#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>

enum {
	ALL_SHARES = 10000,
	CHILD_OPERATIONS = 100
};

struct in_addr mirror;

static const char usage[] =
	"usage: elision-model [OPTION]... SEED OPERATIONS THREADS\n"
	"Reads, copies, writes, frees and remaps at random, and stops at the first wrong byte.\n"
	"Preload the shim with ACCEL_ELIDE=force, in a network namespace of its own with the\n"
	"loopback interface up. THREADS is 1 to 6.\n"
	"\n"
	"  --mirror IPV4   connect to itself at this address, and fail unless the fast path\n"
	"                  carries both ends\n"
	"  --trace         print what happens to each buffer\n";

#define LIST_OPERATION(name, share) { #name, do_##name, share },
#define ADD_SHARE(name, share) +(share)
_Static_assert(OPERATIONS(ADD_SHARE) == ALL_SHARES, "the shares must add up");

static const struct operation {
	const char *name;
	void (*run)(void);
	size_t share;
} operations[] = { OPERATIONS(LIST_OPERATION) };

static long operation_count, thread_count;
static bool in_child;
static _Thread_local long number;
static _Thread_local pid_t child;

static void run_one(void)
{
	const struct operation *operation = operations;

	operation_begin(number);
	for (size_t draw = random_below(ALL_SHARES); draw >= operation->share; operation++)
		draw -= operation->share;
	watch_operation(number, operation->name);
	operation->run();
	operation_end();
}

static void finish_child(void)
{
	int status = 0;

	if (child)
		must(waitpid(child, &status, 0));
	assert_int_equal(status, 0);
}

/*
 * Forks. The child goes on by itself for a while, as the parent reuses all the memory that they had
 * in common.
 */
void do_split(void)
{
	if (in_child)
		return;
	finish_child();
	child = must(fork());
	if (child)
		return;
	in_child = true;
	watch_this_child();
	descriptors_open();
	for (int i = 0; i < CHILD_OPERATIONS; i++) {
		number++;
		run_one();
	}
	streams_drain();
	check_all();
	_exit(EXIT_SUCCESS);
}

/* The call changes nothing, but the shim stops elision for it while the other threads run. */
void do_restart(void)
{
	must(unshare(0));
}

static void *work(void *first)
{
	watch_this_thread((long)first - 1);
	descriptors_open();
	for (number = (long)first; number <= operation_count; number += thread_count)
		run_one();
	streams_drain();
	finish_child();
	check_all();
	return NULL;
}

static long parse(const char *text, long most)
{
	char *end;
	long value = strtol(text, &end, 10);

	return *end || value < 1 || value > most ? 0 : value;
}

int main(int argc, char **argv)
{
	const struct option options[] = { { "mirror", required_argument, NULL, 'm' },
					  { "trace", no_argument, NULL, 't' },
					  { 0 } };
	pthread_t threads[MOST_THREADS] = { 0 };
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) > 0 && option != '?') {
		if (option == 't')
			tracing = true;
		else if (!(placement.expect_accel = inet_aton(optarg, &mirror)))
			break;
	}
	if (option == -1 && argc - optind == 3) {
		seed = parse(argv[optind], INT32_MAX);
		operation_count = parse(argv[optind + 1], INT32_MAX);
		thread_count = parse(argv[optind + 2], MOST_THREADS);
	}
	if (!seed || !operation_count || !thread_count) {
		print_error("%s", usage);
		return EXIT_USAGE;
	}
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	placement.local_address.s_addr = placement.peer_address.s_addr = htonl(INADDR_LOOPBACK);
	watch_from_a_parent();
	world_open();
	for (long i = 1; i < thread_count; i++)
		assert_returns(pthread_create(&threads[i], NULL, work, (void *)(i + 1)), 0);
	work((void *)1);
	for (long i = 1; i < thread_count; i++)
		assert_returns(pthread_join(threads[i], NULL), 0);
	check_all();
	print_message("seed %lu: %ld operations, no wrong byte\n", seed, operation_count);
	return EXIT_SUCCESS;
}
