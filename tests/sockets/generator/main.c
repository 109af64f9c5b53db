/* Makes random calls on kernel sockets and on libc's, and compares all that comes of them. */
#include "world.h"

#include <getopt.h>
#include <stdio.h>

enum {
	STEPS = 150,
	WATCHDOG_SECONDS = 30,
	SETTLE_MS = 2000
};

static const char usage[] =
	"usage: socket-generator [OPTION]... FIRST_SEED [COUNT]\n"
	"Runs one random sequence of socket calls for each seed, on the kernel's sockets and on\n"
	"libc's, and stops at the first difference. Preload the shim, in a network namespace of\n"
	"its own with the loopback interface up.\n"
	"\n" PLACEMENT_USAGE
	"  --hand-back            include calls that the fast path leaves to the kernel\n"
	"  --verbose              print every sequence\n";

static int hand_back_too;
static int verbose;
static uint64_t random_state;
static unsigned long seed;

static struct record {
	struct step step;
	struct outcome outcome;
} history[STEPS];
static int step_count;

static uint32_t random_below(uint32_t limit)
{
	random_state = random_state * 6364136223846793005u + 1442695040888963407u;
	return (uint32_t)(random_state >> 33) % limit;
}

static struct step draw(const struct world *world)
{
	const uint32_t size_limits[] = { 2, 10, 10, 400, 5000 };
	struct step step;

	do
		step.call = &calls[random_below(call_count)];
	while ((int)random_below(MOST_WEIGHT) >= step.call->weight ||
	       (step.call->hands_back && !hand_back_too));
	/* The first call in the table wants empty slots. The others get one now and then. */
	for (int tries = 0; tries < 5; tries++) {
		step.slot = (int)random_below(SLOTS);
		if ((world->slots[step.slot].fd < 0) == (step.call == calls))
			break;
	}
	step.other = (int)random_below(SLOTS);
	step.size = random_below(size_limits[random_below(COUNT(size_limits))]);
	step.choice = random_below(1u << 30);
	return step;
}

static void print_outcome(const char *prefix, const struct outcome *outcome)
{
	printf("%s%ld", prefix, outcome->result);
	if (outcome->error)
		printf(" %s", strerrorname_np(outcome->error));
	if (outcome->digest)
		printf(" value %u", outcome->digest);
	puts(outcome->sigpipes ? " SIGPIPE" : "");
}

static void print_sequence(void)
{
	printf("seed %lu, with the kernel's results:\n", seed);
	for (const struct record *at = history; at < history + step_count; at++) {
		printf("  %s(slot %d; other %d, size %u, choice %u)", at->step.call->name,
		       at->step.slot, at->step.other, at->step.size, at->step.choice);
		print_outcome(" = ", &at->outcome);
	}
}

/* A failed check in the harness, or the watchdog. */
static void on_failure(int number)
{
	print_sequence();
	printf("ended by SIG%s\n", sigabbrev_np(number));
	(void)fflush(stdout);
	_exit(EXIT_FAILURE);
}

static struct outcome make(struct world *world, const struct step *step)
{
	struct outcome outcome = { .sigpipes = -signals_counted() };

	outcome.result = step->call->make(world, step, &outcome.digest);
	outcome.error = outcome.result < 0 ? errno : 0;
	outcome.sigpipes += signals_counted();
	return outcome;
}

static void print_view(const char *whose, const struct view *view)
{
	printf("  %s: poll %#x, select %#x, epoll %#x, unread %d, peer %d, FIN %d, flags %#x\n",
	       whose, view->poll_mask, view->select_mask, view->epoll_mask, view->unread,
	       view->has_peer, view->peer_has_finished, view->flags);
}

/* A call's effects reach the other end some time later, so the views may differ for a while. */
static bool views_come_to_agree(const struct world *kernel, const struct world *tested)
{
	struct view expected[SLOTS];
	struct view actual[SLOTS];
	int64_t start = now_ms();

	drain_loopback();
	for (bool late = false; !late; usleep(200)) {
		late = now_ms() - start > SETTLE_MS;
		world_view(kernel, expected);
		world_view(tested, actual);
		if (memcmp(expected, actual, sizeof(actual)) == 0)
			return true;
	}
	print_sequence();
	for (int i = 0; i < SLOTS; i++) {
		if (memcmp(&expected[i], &actual[i], sizeof(actual[i])) == 0)
			continue;
		printf("MISMATCH in slot %d after the last call\n", i);
		print_view("kernel", &expected[i]);
		print_view("tested", &actual[i]);
	}
	return false;
}

static bool step_agrees(struct world *kernel, struct world *tested)
{
	struct record *record = &history[step_count++];

	*record = (struct record){ .step = draw(kernel) };
	struct outcome expected = record->outcome = make(kernel, &record->step);
	struct outcome actual = make(tested, &record->step);

	if (actual.result == expected.result && actual.error == expected.error &&
	    actual.sigpipes == expected.sigpipes && actual.digest == expected.digest)
		return views_come_to_agree(kernel, tested);
	print_sequence();
	print_outcome("MISMATCH: on the tested sockets the last call gave ", &actual);
	return false;
}

static bool sequence_agrees(void)
{
	struct world kernel;
	struct world tested;

	alarm(WATCHDOG_SECONDS);
	random_state = seed * 0x9e3779b97f4a7c15u;
	step_count = 0;
	world_open(&kernel, true);
	world_open(&tested, false);
	while (step_count < STEPS)
		if (!step_agrees(&kernel, &tested))
			return false;
	if (verbose)
		print_sequence();
	world_close(&kernel);
	world_close(&tested);
	return true;
}

static bool parse_number(const char *text, unsigned long *number)
{
	char *end;

	*number = strtoul(text, &end, 10);
	return text[0] >= '0' && text[0] <= '9' && *end == '\0';
}

int main(int argc, char **argv)
{
	static const struct option options[] = {
		PLACEMENT_OPTIONS,
		{ "hand-back", no_argument, &hand_back_too, 1 },
		{ "verbose", no_argument, &verbose, 1 },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	unsigned long count = 1;
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) == 0 ||
	       placement_take_option(option))
		continue;
	int given = argc - optind;

	if (option != -1 || given < 1 || given > 2 || !parse_number(argv[optind], &seed) ||
	    (given == 2 && !parse_number(argv[optind + 1], &count))) {
		(void)fputs(usage, option == 'h' ? stdout : stderr);
		return option == 'h' ? EXIT_SUCCESS : EXIT_USAGE;
	}
	placement_settle();
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	count_signal(SIGPIPE, 0);
	must(sigaction(SIGABRT, &(struct sigaction){ .sa_handler = on_failure }, NULL));
	must(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_failure }, NULL));
	stay_on_this_cpu();
	for (unsigned long done = 0; done < count; done++, seed++)
		if (!sequence_agrees())
			return EXIT_FAILURE;
	printf("%lu sequences of %d calls agree\n", count, STEPS);
	return EXIT_SUCCESS;
}
