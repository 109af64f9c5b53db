/*
 * Every option number of every level, tried on the tested connection and on one of the kernel's.
 * So these cases also cover options that are newer than this file.
 */
#include "../suite.h"

enum {
	ROOM = 512,
	NETFILTER_OPTIONS = 64, /* from here on, IP's numbers configure the firewall */
	IP_LOCAL_NUMBER = 52,
};

struct option {
	int level, name;
};

struct reading {
	int error;
	socklen_t length;
	unsigned char bytes[ROOM];
};

/* The levels, each with the first option number that is not tried. */
static const struct option levels[] = {
	{ SOL_SOCKET, 128 },  { IPPROTO_TCP, 64 }, { IPPROTO_IP, NETFILTER_OPTIONS },
	{ IPPROTO_IPV6, 64 }, { SOL_TLS, 8 },
};

#define for_each_option(option)                                                               \
	for (const struct option *level = levels; level < levels + COUNT(levels); level++)    \
		for (struct option option = { level->level, 0 }; (option).name < level->name; \
		     (option).name++)

/* These differ between any two connections, or with the path. Other cases check their values. */
static const struct option individual[] = {
	{ SOL_SOCKET, SO_SNDBUF },	   { SOL_SOCKET, SO_PEERNAME },
	{ SOL_SOCKET, SO_MEMINFO },	   { SOL_SOCKET, SO_COOKIE },
	{ SOL_SOCKET, SO_INCOMING_CPU },   { IPPROTO_TCP, TCP_MAXSEG },
	{ IPPROTO_TCP, TCP_WINDOW_CLAMP }, { IPPROTO_TCP, TCP_INFO },
	{ IPPROTO_TCP, TCP_TIMESTAMP },	   { IPPROTO_TCP, TCP_CONGESTION },
	{ IPPROTO_TCP, TCP_CC_INFO },	   { IPPROTO_IP, IP_MTU },
	{ IPPROTO_IP, IP_LOCAL_NUMBER },
};

static bool is(struct option option, int level, int name)
{
	return option.level == level && option.name == name;
}

static bool is_individual(struct option option)
{
	for (size_t i = 0; i < COUNT(individual); i++) {
		if (is(option, individual[i].level, individual[i].name))
			return true;
	}
	/* A socket that Linux has accepted keeps the TTL of its SYN here. */
	return is(option, IPPROTO_IP, IP_MULTICAST_TTL);
}

/* A connection that the shim knows nothing of, opened from the same side as the tested one. */
static struct pair reference_pair(void)
{
	struct pair pair = kernel_pair();

	return placement.tested_connects ? (struct pair){ pair.peer, pair.fd } : pair;
}

static struct reading read_option(int fd, struct option option, socklen_t room)
{
	struct reading reading = { .length = room };

	if (getsockopt(fd, option.level, option.name, reading.bytes, &reading.length))
		reading = (struct reading){ .error = errno };
	return reading;
}

static void compare_readings(int fd, int reference, struct option option, socklen_t room)
{
	struct reading ours = read_option(fd, option, room);
	struct reading theirs = read_option(reference, option, room);
	/* This one's length depends on the algorithm. */
	bool same_length = ours.length == theirs.length || is(option, IPPROTO_TCP, TCP_CC_INFO);

	if (ours.error != theirs.error || !same_length ||
	    (!is_individual(option) && memcmp(ours.bytes, theirs.bytes, ROOM) != 0))
		fail_at(HERE,
			"option %d of level %d, with room for %u: errno %d, length %u, first byte "
			"%d; "
			"expected %d, %u, %d",
			option.name, option.level, room, ours.error, ours.length, ours.bytes[0],
			theirs.error, theirs.length, theirs.bytes[0]);
}

static void reading_gives_the_kernels_answers(void)
{
	static const socklen_t rooms[] = { 0, 1, sizeof(int), 16, ROOM };
	struct pair pair = pair_open(), reference = reference_pair();

	for_each_option(option)
	{
		for (size_t i = 0; i < COUNT(rooms); i++)
			compare_readings(pair.fd, reference.fd, option, rooms[i]);
	}
	assert_undisturbed(pair);
}

static int set_option(int fd, struct option option, const void *value, socklen_t length)
{
	return setsockopt(fd, option.level, option.name, value, length) ? errno : 0;
}

/* If Linux refuses the call, so must the tested connection, without being handed back. */
static void compare_refusal(int fd, struct option option, const void *value, socklen_t length)
{
	struct pair reference = reference_pair();
	int expected = set_option(reference.fd, option, value, length);
	int error = expected ? set_option(fd, option, value, length) : 0;

	if (error != expected || (placement.expect_accel && kernel_carries(fd)))
		fail_at(HERE, "option %d of level %d, of length %u: errno %d, expected %d%s",
			option.name, option.level, length, error, expected,
			error == expected ? ", but handed back" : "");
	abort_connection(reference.peer);
	must(close(reference.fd));
}

static void refusals_are_the_kernels_and_change_nothing(void)
{
	static const int values[] = { 0, 1, -2, 1000 };
	struct pair pair = pair_open();

	for_each_option(option)
	{
		for (size_t i = 0; i < COUNT(values); i++)
			compare_refusal(pair.fd, option, &values[i], sizeof(int));
		compare_refusal(pair.fd, option, "\1", 1);
		compare_refusal(pair.fd, option, NULL, sizeof(int));
	}
	assert_undisturbed(pair);
}

static void setting_the_present_value_changes_nothing(void)
{
	struct pair pair = pair_open();
	int accepted = 0;

	for_each_option(option)
	{
		struct reading present = read_option(pair.fd, option, ROOM);

		/* The thread may move to another CPU between the two calls. */
		if (present.error || is(option, SOL_SOCKET, SO_INCOMING_CPU))
			continue;
		accepted += !set_option(pair.fd, option, present.bytes, present.length);
		if (placement.expect_accel && kernel_carries(pair.fd))
			fail_at(HERE, "option %d of level %d has handed the connection back",
				option.name, option.level);
	}
	assert_true(accepted > 50);
	assert_undisturbed(pair);
}

static void another_spelling_of_the_present_value_changes_nothing(void)
{
	struct pair pair = pair_open();

	must(setsockopt(pair.fd, IPPROTO_IP, IP_RECVTOS, "", 1));
	must(setsockopt(pair.fd, SOL_SOCKET, SO_PRIORITY, &(long){ 0 }, sizeof(long)));
	must(setsockopt(pair.fd, IPPROTO_IP, IP_OPTIONS, NULL, 0));
	set_int_option(pair.fd, IPPROTO_TCP, TCP_LINGER2, 0);
	assert_undisturbed(pair);
}

static const struct suite_case cases[] = {
	CASE(reading_gives_the_kernels_answers),
	CASE(refusals_are_the_kernels_and_change_nothing),
	CASE(setting_the_present_value_changes_nothing),
	CASE(another_spelling_of_the_present_value_changes_nothing),
};

GROUP(option_sweep, cases);
