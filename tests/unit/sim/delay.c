/* Paths whose delay changes, with no loss. Each test prints the figures that it judges. */
#include <inttypes.h>

#include "tests/unit/sim/traffic.h"

#define SHORT_RTT (20 * MILLISECOND)
#define LONG_RTT (400 * MILLISECOND)
#define MEGABYTE 1000000u

static const struct variant {
	const char *name;
	uint8_t stripped;
} variants[] = {
	{ "all options", 0 },
	{ "no timestamps", OPTION_TIMESTAMP },
	{ "no SACK", OPTION_SACK },
	{ "neither", OPTION_TIMESTAMP | OPTION_SACK },
};

#define for_each_variant(variant)                                                                 \
	for (const struct variant *variant = variants; variant < variants + ARRAY_SIZE(variants); \
	     variant++)

static void set_round_trip(struct traffic *traffic, uint64_t round_trip)
{
	traffic->link.faults.delay = (uint32_t)round_trip / 2;
}

/* One flow that has connected and sends nothing yet. The queue is too long to overflow. */
static struct traffic *start(const struct variant *variant, uint32_t megabits, uint64_t round_trip,
			     uint64_t seed)
{
	const struct network network = { { megabits, 64 * MIB }, 1, 1000, (uint32_t)round_trip };
	struct traffic *traffic = traffic_create(&network, CONGESTION_CUBIC, seed);

	traffic->link.faults.stripped = variant->stripped;
	traffic_add_flows(traffic, 1);
	traffic_throttle(traffic, 0, NEVER);
	traffic_run(traffic, 2 * round_trip + MILLISECOND);
	return traffic;
}

/* Returns how long it takes until the receiver has read @bytes more, up to a minute. */
static uint64_t transfer(struct traffic *traffic, uint32_t bytes)
{
	const struct transfer *flow = &traffic->transfers[0];
	uint64_t start = traffic->link.now;

	sock_write(flow->sender, bytes);
	while (flow->receiver->bytes_read < flow->sender->bytes_written &&
	       traffic->link.now - start < 60 * SECOND)
		traffic_run(traffic, 20 * MILLISECOND);
	return traffic->link.now - start;
}

static struct tcp_info sender_info(struct traffic *traffic)
{
	return sock_info(traffic->transfers[0].sender);
}

#define sender_stat(traffic, name) host_stat((traffic)->link.hosts[1], name)

static uint64_t timed(struct traffic *traffic, const char *what, const struct variant *variant,
		      uint32_t bytes)
{
	uint64_t time = transfer(traffic, bytes);

	print_message("# %s, %-13s: %5" PRIu64 " ms, %" PRIu64 " time-outs, %u resent\n", what,
		      variant->name, time / MILLISECOND, sender_stat(traffic, retransmit_timeouts),
		      sender_info(traffic).tcpi_total_retrans);
	return time;
}

/*
 * Slow start needs seven round trips for a megabyte. The last window need only arrive, not be
 * acknowledged.
 */
static void run_rise(uint64_t seed)
{
	static const uint64_t longer[] = { 100 * MILLISECOND, LONG_RTT, 2 * SECOND };

	for_each_variant(variant)
	{
		/*
		 * Leave out the longest RTT without SACK: there, the duplicate ACKs of three
		 * needless retransmissions look like a loss.
		 */
		size_t count = ARRAY_SIZE(longer) - !!(variant->stripped & OPTION_SACK);

		for (size_t i = 0; i < count; i++) {
			struct traffic *traffic = start(variant, 1000, SHORT_RTT, seed);

			set_round_trip(traffic, longer[i]);
			require(timed(traffic, "rise", variant, MEGABYTE) <= 7 * longer[i]);
			require(sender_info(traffic).tcpi_total_retrans <= 5);
			traffic_destroy(traffic);
		}
	}
}

TEST(a_rise_of_the_round_trip_does_not_cost_the_slow_start)
{
	for_each_seed(1, run_rise);
}

static void run_rise_for_requests(uint64_t seed)
{
	for_each_variant(variant)
	{
		struct traffic *traffic = start(variant, 1000, SHORT_RTT, seed);

		set_round_trip(traffic, LONG_RTT);
		for (int i = 0; i < 20; i++) {
			transfer(traffic, 100);
			traffic_run(traffic, LONG_RTT);
		}
		assert_int_equal(sender_stat(traffic, retransmit_timeouts), 1);
		traffic_destroy(traffic);
	}
}

TEST(single_messages_time_out_only_once)
{
	for_each_seed(1, run_rise_for_requests);
}

static void run_fall(uint64_t seed)
{
	struct traffic *traffic = start(variants, 1000, LONG_RTT, seed);

	transfer(traffic, MEGABYTE / 2);
	traffic_run(traffic, LONG_RTT / 2);
	set_round_trip(traffic, SHORT_RTT);
	require(timed(traffic, "fall", variants, 8 * MEGABYTE) <= 250 * MILLISECOND);
	traffic_destroy(traffic);
}

TEST(the_pace_follows_a_fall_of_the_round_trip_at_once)
{
	for_each_seed(1, run_fall);
}

static void run_new_minimum(uint64_t seed)
{
	struct traffic *traffic = start(variants, 1000, MILLISECOND, seed);

	set_round_trip(traffic, 100 * MILLISECOND);
	while (traffic->link.now < 25 * SECOND)
		transfer(traffic, 50000);
	assert_in_range(sender_info(traffic).tcpi_min_rtt, 100 * MILLISECOND, 102 * MILLISECOND);
	traffic_destroy(traffic);
}

TEST(the_least_round_trip_follows_a_path_that_has_become_longer)
{
	for_each_seed(1, run_new_minimum);
}

/* Frames that leave during a spike arrive late, and those behind them cannot overtake. */
static void run_spikes(uint64_t seed)
{
	const struct variant *variant = &variants[seed % ARRAY_SIZE(variants)];
	struct traffic *traffic = start(variant, 10, SHORT_RTT, seed);
	const struct transfer *flow = &traffic->transfers[0];
	uint64_t spikes = 0, stalled = 0, start = traffic->link.now;

	traffic->link.faults.keeps_order = true;
	sock_write(flow->sender, 4 * MEGABYTE);
	while (flow->receiver->bytes_read < flow->sender->bytes_written) {
		uint64_t spike = (100 + random_below(&seed, 900)) * MILLISECOND;

		traffic_run(traffic, (200 + random_below(&seed, 400)) * MILLISECOND);
		set_round_trip(traffic, 2 * spike);
		traffic_run(traffic, 5 * MILLISECOND);
		set_round_trip(traffic, SHORT_RTT);
		traffic_run(traffic, spike);
		stalled += spike;
		require(++spikes < 30);
	}
	/*
	 * The transfer takes 3.4 s at the link's rate, and the last step of the loop may be idle.
	 */
	require(traffic->link.now - start - stalled < 4400 * MILLISECOND);
	require(sender_info(traffic).tcpi_total_retrans <= 4 * spikes);
	traffic_destroy(traffic);
}

TEST(spikes_cost_little_more_than_their_own_time)
{
	for_each_seed(SANITIZED ? 4 : 24, run_spikes);
}
