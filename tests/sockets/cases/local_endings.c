/*
 * Each way in which a process can end a connection to another, with unread bytes and blocked calls
 * on either side. Every scenario runs first on sockets that the shim knows nothing of, and then on
 * libc's. All that the two processes observe afterwards must be the same.
 */
#include "../harness/puppet.h"
#include "../suite.h"

#include <stdio.h>

enum ending {
	CLOSE,
	SHUTDOWN_READ,
	SHUTDOWN_WRITE,
	SHUTDOWN_BOTH,
	LINGER_0,
	LINGER_5,
	EXIT,
	KILL
};

enum side {
	ENDER,
	SURVIVOR
};

/* An error is reported only once, so it matters which call the survivor makes first. */
enum probe {
	LOOK,
	READ,
	WRITE,
	TAKE_ERROR,
	PROBES
};

static struct scenario {
	enum ending ending;
	enum probe first;
	bool unread[2]; /* by side */
	enum side blocker;
	enum blocked_call blocked;
	bool watched; /* the sockets are in epoll sets before the ending */
} scenario;

static const char *const side_names[] = { "ender", "survivor" };
static struct puppet *puppets;

/* What the run on the kernel's sockets has observed. */
static struct observation {
	enum side side;
	const char *call;
	char answer[sizeof(puppets->answer)];
} expected[128];
static size_t observed;
static bool recording;

/* The first observation on the tested sockets that differs. */
static struct {
	bool exists;
	size_t index;
	char answer[sizeof(puppets->answer)];
} difference;

static _Noreturn void fail_with_difference(void)
{
	static const char *const calls[] = { "nothing", "read", "write", "poll", "epoll" };

	print_error("unread bytes at the ender: %d, at the survivor: %d; in epoll sets: %d; "
		    "the %s blocks in %s. Linux gives:\n",
		    scenario.unread[ENDER], scenario.unread[SURVIVOR], scenario.watched,
		    side_names[scenario.blocker], calls[scenario.blocked]);
	for (const struct observation *at = expected; at <= expected + difference.index; at++)
		print_error("  %s, %s: %s\n", side_names[at->side], at->call, at->answer);
	fail_at(HERE, "but on the tested sockets the last is: %s", difference.answer);
}

/*
 * A difference that docs/direct.md lists. The kernel does not know that a
 * process has died with unread bytes in a ring. So it wakes a sleeper in epoll_wait() as for a FIN,
 * and the error shows from the next call on.
 */
static bool is_known_difference(const char *call, const char *answer, const char *linux_answer)
{
	return scenario.ending == KILL && scenario.unread[ENDER] &&
	       scenario.blocked == BLOCKED_IN_EPOLL && strcmp(call, "blocked call") == 0 &&
	       strtol(answer, NULL, 10) ==
		       (strtol(linux_answer, NULL, 10) & ~(EPOLLERR | EPOLLHUP));
}

static void observe(enum side side, const char *call, const char *answer)
{
	assert_true(observed < COUNT(expected));
	struct observation *entry = &expected[observed];

	if (recording) {
		memset(entry, 0, sizeof(*entry));
		entry->side = side;
		entry->call = call;
		(void)snprintf(entry->answer, sizeof(entry->answer), "%s", answer);
	} else if (!difference.exists && strcmp(answer, entry->answer) != 0 &&
		   !is_known_difference(call, answer, entry->answer)) {
		difference = (typeof(difference)){ .exists = true, .index = observed };
		(void)snprintf(difference.answer, sizeof(difference.answer), "%s", answer);
	}
	observed++;
}

/*
 * Whether to ask again, because the blocked thread may not be at rest yet. On the tested sockets it
 * also sleeps when it waits for a lock of the shim.
 */
static bool may_still_change(const char *answer, int64_t start)
{
	if (recording || difference.exists || !puppets[scenario.blocker].blocked ||
	    strcmp(answer, expected[observed].answer) == 0)
		return false;
	usleep(500);
	return now_ms() - start < WAIT_LIMIT_MS / 2;
}

/* Lets the last call have all its effects. Those can include the return of the blocked call. */
static void settle(void)
{
	struct puppet *blocker = &puppets[scenario.blocker];

	drain_loopback();
	if (!blocker->blocked)
		return;
	/*
	 * A close that the blocked call has held up lingers in it, until the FIN is acknowledged.
	 */
	if (scenario.ending == LINGER_5 && scenario.blocker == ENDER &&
	    !*puppet_ask(blocker, order_rest, 0)) {
		drain_loopback();
		if (*puppet_ask(&puppets[SURVIVOR], order_notice_end, 0))
			await(*puppet_ask(blocker, order_rest, 0));
	}
	for (int64_t start = now_ms();
	     blocker->blocked && may_still_change(puppet_ask(blocker, order_rest, 0), start);)
		continue;
	observe(scenario.blocker, "blocked call", blocker->answer);
	drain_loopback();
}

static void look(enum side side)
{
	struct puppet *puppet = &puppets[side];

	if (puppet->fd < 0)
		return;
	for (int64_t start = now_ms(); may_still_change(puppet_ask(puppet, order_look, 0), start);)
		continue;
	observe(side, "look", puppet->answer);
}

/* Linux's own results of these calls depend on timing. */
static bool is_left_to_chance(enum side side, enum probe probe)
{
	bool reads_no_more = side == ENDER && scenario.ending != SHUTDOWN_WRITE;

	return (probe == WRITE && puppets[side].still_floods) ||
	       (probe == READ && reads_no_more && puppets[!side].floods);
}

static void probe_with(enum side side, enum probe probe)
{
	static const char *const names[] = { [READ] = "read", "write", "SO_ERROR" };
	puppet_order *const orders[] = { [READ] = order_read, order_write, order_take_error };

	if (puppets[side].fd < 0 || is_left_to_chance(side, probe))
		return;
	if (probe != LOOK) {
		observe(side, names[probe], puppet_ask(&puppets[side], orders[probe], 0));
		settle();
	}
	look(SURVIVOR);
	look(ENDER);
}

/* Another listed difference: the FIN is stuck behind the flood, so only a flush draws the reset. */
static bool is_reset_late(void)
{
	return scenario.ending == KILL && scenario.unread[ENDER] && scenario.blocker == ENDER &&
	       scenario.blocked == BLOCKED_IN_WRITE;
}

static void end_it(struct puppet *ender)
{
	static const int arguments[] = { [CLOSE] = -1,
					 [SHUTDOWN_READ] = SHUT_RD,
					 [SHUTDOWN_WRITE] = SHUT_WR,
					 [SHUTDOWN_BOTH] = SHUT_RDWR,
					 [LINGER_0] = 0,
					 [LINGER_5] = 5 };
	enum ending ending = scenario.ending;

	if (ending == KILL) {
		puppet_kill(ender);
		/*
		 * Until the dead process's lease has run out, a write to its ring still succeeds.
		 */
		usleep(1000);
		if (is_reset_late())
			puppet_ask(ender->other, order_await_reset, 0);
	} else if (ending == EXIT) {
		puppet_exit(ender);
	} else if (ending >= SHUTDOWN_READ && ending <= SHUTDOWN_BOTH) {
		observe(ENDER, "shutdown", puppet_ask(ender, order_shutdown, arguments[ending]));
	} else {
		observe(ENDER, "close", puppet_ask(ender, order_close, arguments[ending]));
	}
}

static uint64_t kernel_bytes_at(enum side side)
{
	drain_loopback();
	return strtoull(puppet_ask(&puppets[side], order_count_kernel_bytes, 0), NULL, 10);
}

/* Leaves a few unread bytes at each side. Returns whether they all lie in rings. */
static bool exchange(uint64_t kernel_bytes[2])
{
	for (enum side side = ENDER; side <= SURVIVOR; side++) {
		kernel_bytes[side] = kernel_bytes_at(side);
		puppet_ask(&puppets[side], order_catch_up, 0);
		puppet_ask(&puppets[!side], order_write, 0);
	}
	return kernel_bytes_at(ENDER) == kernel_bytes[ENDER] &&
	       kernel_bytes_at(SURVIVOR) == kernel_bytes[SURVIVOR];
}

/*
 * Returns false if unread bytes have left a ring before the ending, as they do when the machine
 * holds up a process for long.
 */
static bool set_the_stage(void)
{
	bool needs_rings = placement.expect_rings && !recording;
	uint64_t kernel_bytes[2];

	await(exchange(kernel_bytes) || !needs_rings);
	for (enum side side = ENDER; side <= SURVIVOR; side++) {
		if (!scenario.unread[side])
			puppet_ask(&puppets[side], order_catch_up, 0);
		if (scenario.watched)
			puppet_ask(&puppets[side], order_watch, 0);
	}
	if (scenario.blocked)
		puppet_ask(&puppets[scenario.blocker], order_block, scenario.blocked);
	/* A flood fills the kernel's buffers in the end. Until then it may not have begun. */
	if (scenario.blocked == BLOCKED_IN_WRITE)
		await(kernel_bytes_at(!scenario.blocker) > kernel_bytes[!scenario.blocker] + 1000);
	for (enum side side = ENDER; needs_rings && side <= SURVIVOR; side++) {
		/* A writer flushes a ring that stays full, and a sleeper may ask for a flush. */
		bool may_flush = scenario.blocked && (side == scenario.blocker) !=
							     (scenario.blocked == BLOCKED_IN_WRITE);

		if (!may_flush && kernel_bytes_at(side) != kernel_bytes[side])
			return false;
	}
	return true;
}

static bool play(bool on_the_kernel)
{
	recording = on_the_kernel;
	observed = 0;
	puppets_start(puppets, on_the_kernel);
	bool staged = set_the_stage();

	if (staged) {
		end_it(&puppets[ENDER]);
		settle();
		for (int i = 0; i < PROBES; i++)
			probe_with(SURVIVOR, (scenario.first + i) % PROBES);
		for (enum side side = ENDER; side <= SURVIVOR; side++)
			for (enum probe probe = READ; probe < PROBES; probe++)
				probe_with(side, probe);
	}
	for (enum side side = ENDER; side <= SURVIVOR; side++)
		if (puppets[side].pid)
			puppet_kill(&puppets[side]);
	return staged;
}

/*
 * Once in a great while the kernel's run takes a thread to be at rest too soon. So a difference
 * counts once a second such run has observed the same as the first.
 */
static void compare(void)
{
	static struct observation first_run[COUNT(expected)];

	play(true);
	for (;;) {
		difference.exists = false;
		await(play(false));
		if (!difference.exists)
			return;
		memcpy(first_run, expected, sizeof(expected));
		play(true);
		if (memcmp(first_run, expected, (difference.index + 1) * sizeof(*expected)) == 0)
			fail_with_difference();
	}
}

static bool is_left_out(void)
{
	bool closes = scenario.ending == CLOSE || scenario.ending == LINGER_0 ||
		      scenario.ending == LINGER_5;

	/* A blocked writer's peer has unread bytes in any case. */
	if (scenario.blocked == BLOCKED_IN_WRITE && !scenario.unread[!scenario.blocker])
		return true;
	/* Whether Linux resets this one depends on whether the window has a few bytes left. */
	if (scenario.ending == SHUTDOWN_BOTH && scenario.blocker == SURVIVOR &&
	    scenario.blocked == BLOCKED_IN_WRITE)
		return true;
	/* docs/direct.md lists a close under a read that has part of its bytes. */
	if (closes && scenario.blocker == ENDER && scenario.blocked == BLOCKED_IN_READ &&
	    scenario.unread[ENDER])
		return true;
	/* That takes a second with ACCEL_TAKEOVER=eager. */
	return is_reset_late() && scenario.first != READ;
}

static void compare_all(enum ending ending, enum probe first)
{
	static const struct {
		enum side side;
		enum blocked_call call;
	} blockings[] = {
		{ SURVIVOR, BLOCKED_IN_NOTHING }, { SURVIVOR, BLOCKED_IN_READ },
		{ SURVIVOR, BLOCKED_IN_WRITE },	  { SURVIVOR, BLOCKED_IN_POLL },
		{ SURVIVOR, BLOCKED_IN_EPOLL },	  { ENDER, BLOCKED_IN_READ },
		{ ENDER, BLOCKED_IN_WRITE },
	};

	stay_on_this_cpu();
	puppets = shared_memory(2 * sizeof(*puppets));
	for (size_t i = 0; i < COUNT(blockings); i++) {
		for (int unread = 0; unread < 4; unread++) {
			scenario = (struct scenario){
				.ending = ending,
				.first = first,
				.unread = { unread & 1, unread & 2 },
				.blocker = blockings[i].side,
				.blocked = blockings[i].call,
				.watched = (i + first + unread + unread / 2) % 2,
			};
			if (is_left_out())
				continue;
			compare();
		}
	}
}

/* clang-format off */
#define FOR_EACH_PROBE(X, name, ending) \
	X(name##_then_look, ending, LOOK) X(name##_then_read, ending, READ) \
	X(name##_then_write, ending, WRITE) X(name##_then_take_error, ending, TAKE_ERROR)
#define FOR_EACH_CASE(X) \
	FOR_EACH_PROBE(X, close, CLOSE) FOR_EACH_PROBE(X, shutdown_read, SHUTDOWN_READ) \
	FOR_EACH_PROBE(X, shutdown_write, SHUTDOWN_WRITE) \
	FOR_EACH_PROBE(X, shutdown_both, SHUTDOWN_BOTH) FOR_EACH_PROBE(X, linger_0, LINGER_0) \
	FOR_EACH_PROBE(X, linger_5, LINGER_5) FOR_EACH_PROBE(X, exit, EXIT) \
	FOR_EACH_PROBE(X, sigkill, KILL)
#define DEFINE_CASE(name, ending, first) static void name(void) { compare_all(ending, first); }
#define LIST_CASE(name, ending, first) CASE(name),

FOR_EACH_CASE(DEFINE_CASE)

static const struct suite_case cases[] = { FOR_EACH_CASE(LIST_CASE) };
/* clang-format on */

GROUP(local_endings, cases);
