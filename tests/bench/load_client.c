/*
 * A load generator for the echo server and for Redis, cheap enough to leave the server the limit:
 * it builds no payloads, and drops most long replies unread. Any wrong byte in the rest is fatal.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/load.h"
#include "tests/bench/tool.h"

static const char purpose[] =
	"Loads an echo server, or with --keys Redis, and prints the totals as lines of JSON: one\n"
	"after the warm-up, one after each run, and one after a last check of every key.";

static struct exchange_settings exchanges = { .payloads.size = 64, .check_every = 64, .seed = 1 };
static struct load_settings load = { .connections = 1, .time_every = 1 };
static uint64_t warm_up_ms = 100, run_ms = 1000;

static const struct setting settings[] = {
	{ "--size", &exchanges.payloads.size, 1, LARGEST_MESSAGE, "bytes in a message or value" },
	{ "--keys", &exchanges.keys, 0, MILLION, "Redis keys for each connection" },
	{ "--gets", &exchanges.get_percent, 0, 100, "percent of commands that are GET, not SET" },
	{ "--pipeline", &exchanges.pipeline, 0, 1,
	  "1 makes each request a batch of GETs, one for each key of its connection" },
	{ "--connections", &load.connections, 1, MILLION, "connections, used in turn" },
	{ "--in-flight", &load.in_flight, 0, MILLION, "most requests at once; 0 for no limit" },
	{ "--rate", &load.rate, 0, 100 * MILLION,
	  "requests a second, at random times; 0 for a closed loop" },
	{ "--reconnect", &load.reconnect, 0, MILLION,
	  "closes each connection after this many requests, and opens another; 0 never does" },
	{ "--lead-in-ms", &load.lead_in_ms, 0, LONGEST_MS,
	  "keeps each of the first two connections busy for this long before it opens the next" },
	{ "--warm-up-ms", &warm_up_ms, 0, LONGEST_MS, "length of the load that is not timed" },
	{ "--run-ms", &run_ms, 0, LONGEST_MS,
	  "length of the run; with 0, each input line gives one, and 0 ends them" },
	{ "--check-every", &exchanges.check_every, 1, MILLION,
	  "one in this many replies above 1 KiB is compared in full" },
	{ "--time-every", &load.time_every, 1, MILLION,
	  "in a closed loop, one in this many requests has its latency measured" },
	{ "--sendfile", &exchanges.payloads.sendfile, 0, 1,
	  "1 sends payloads from a file in memory" },
	{ "--recycle", &exchanges.payloads.recycle, 0, 1,
	  "1 sends payloads that the server once returned, which elision need not copy" },
	{ "--seed", &exchanges.seed, 0, UINT32_MAX, "of the payloads and all choices" },
	{ NULL },
};

static struct tally tally;

static double quantile_us(double fraction)
{
	return (double)histogram_quantile(&tally.latencies, fraction) / 1000;
}

static void report(void)
{
	printf("{\"requests\": %" PRIu64 ", \"seconds\": %.6f, \"unsent\": %" PRIu64
	       ", \"p50_us\": %.1f, \"p99_us\": %.1f, \"p999_us\": %.1f, ",
	       tally.requests, (double)tally.time / NANOSECONDS, tally.unsent, quantile_us(0.5),
	       quantile_us(0.99), quantile_us(0.999));
	printf("\"connections\": %" PRIu64 ", ", traffic.connections);
	printf("\"all_requests\": %" PRIu64 ", \"replies_checked\": %" PRIu64
	       ", \"bytes_sent\": %" PRIu64 ", \"bytes_received\": %" PRIu64 "}\n",
	       traffic.requests, traffic.replies_checked, traffic.bytes_sent,
	       traffic.bytes_received);
	fflush(stdout);
}

static void run(uint64_t ms)
{
	load_apply(ms * MILLION, &tally);
	report();
}

static void sweep_keys(enum purpose why)
{
	for (uint64_t i = 0; i < max_of(exchanges.keys, 1u); i++)
		load_sweep(why);
}

int main(UNUSED int argc, char **argv)
{
	struct addrinfo *address = read_command_line(argv, purpose, settings);

	if (exchanges.payloads.sendfile && exchanges.payloads.recycle)
		errx(BAD_USAGE, "choose one of --sendfile and --recycle");
	if (exchanges.pipeline && (!exchanges.keys || exchanges.get_percent != 100))
		errx(BAD_USAGE, "--pipeline needs --keys, and --gets 100");
	exchanges_init(&exchanges, load.connections);
	load_connect(&load, address);
	load_recycle();
	sweep_keys(FILL);
	load_apply(warm_up_ms * MILLION, &tally);
	memset(&tally, 0, sizeof(tally));
	report();
	if (run_ms)
		run(run_ms);
	else
		for (uint64_t ms; (ms = read_run_length());)
			run(ms);
	sweep_keys(READ_BACK);
	report();
	freeaddrinfo(address);
	return EXIT_SUCCESS;
}
