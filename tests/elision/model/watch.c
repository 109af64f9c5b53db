/* Another process watches for a hang, since the shim defers signals inside its calls. */
#include "model.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
	PLACES = 2 * MOST_THREADS, /* each thread, and its child */
	STALL_MS = 20000
};

static struct place {
	atomic_long number;
	const char *_Atomic name;
} * places;

static _Thread_local struct place *own;

static void tell(const struct place *place, const char *what)
{
	print_error("seed %lu, operation %ld (%s%s): %s\n", seed, place->number, place->name,
		    (place - places) % 2 ? ", in a child" : "", what);
}

static void tell_and_die(int number)
{
	print_error("\n");
	tell(own, strsignal(number));
	(void)raise(number);
}

static long progress(void)
{
	long sum = 0;

	for (int i = 0; i < PLACES; i++)
		sum += places[i].number;
	return sum;
}

static _Noreturn void supervise(pid_t model)
{
	struct pollfd ended = { must(syscall(SYS_pidfd_open, model, 0)), POLLIN };
	int status;

	for (long seen = -1; must(poll(&ended, 1, STALL_MS)) == 0; seen = progress()) {
		if (progress() != seen)
			continue;
		for (int i = 0; i < PLACES; i++)
			if (places[i].name)
				tell(&places[i], "the last before the hang");
		must(kill(model, SIGKILL));
	}
	must(waitpid(model, &status, 0));
	exit(status == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

void watch_from_a_parent(void)
{
	const int fatal[] = { SIGABRT, SIGSEGV, SIGBUS };
	struct sigaction action = { .sa_handler = tell_and_die, .sa_flags = SA_RESETHAND };

	places =
		mmap(NULL, PLACES * sizeof(*places), READ_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	assert_true(places != MAP_FAILED);
	pid_t model = must(fork());

	if (model)
		supervise(model);
	must(prctl(PR_SET_PDEATHSIG, SIGKILL));
	watch_this_thread(0);
	for (size_t i = 0; i < COUNT(fatal); i++)
		must(sigaction(fatal[i], &action, NULL));
}

void watch_this_thread(long index)
{
	own = &places[2 * index];
	watch_operation(0, "start");
}

void watch_this_child(void)
{
	must(prctl(PR_SET_PDEATHSIG, SIGKILL));
	own++;
}

void watch_operation(long number, const char *name)
{
	own->number = number;
	own->name = name;
}
