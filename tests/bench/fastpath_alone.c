/* Times the shipping fast path with no driver, shim, kernel or second CPU in the way. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/bench/memory_port.h"
#include "tests/bench/tool.h"

#define SERVER_PORT 80
#define FIRST_PORT 1024
#define MESSAGE_BYTES 64
#define STREAM_BYTES (256 * KIB) /* unacknowledged at most */
/* The virtual clock's pace: about that of the wire scenarios. */
#define REQUEST_MICROSECONDS 1
#define STREAM_MICROSECONDS 50
#define WARM_UP_MS 20

static const char purpose[] =
	"Runs two fast paths back to back in memory, and prints as JSON the time that each took.\n"
	"Every byte is compared. The programs' and the slow paths' work is not timed.";

static uint64_t flows = 1, stream, offload, run_ms = 300;
static const struct setting settings[] = {
	{ "--flows", &flows, 1, UINT16_MAX - FIRST_PORT, "connections, used in turn" },
	{ "--stream", &stream, 0, 1, "1 streams to the server; 0 has it answer 64-byte requests" },
	{ "--offload", &offload, 0, 1, "1 leaves checksums to the port" },
	{ "--run-ms", &run_ms, 1, LONGEST_MS,
	  "length of the run, with the work that is not timed" },
	{ NULL },
};

static struct connection {
	struct sock *at_client, *at_server;
} * connections;
static uint64_t next_flow, requests, bytes_to_server, bytes_to_client;

static void connect_all(void)
{
	struct sock *listener = app_listen(server.app, SERVER_PORT, BURST);

	connections = new_buffer(flows * sizeof(*connections));
	for (uint64_t i = 0; i < flows; i++) {
		connections[i].at_client = app_connect(client.app, (uint16_t)(FIRST_PORT + i),
						       &server.host->address, SERVER_PORT);
		ends_settle();
		connections[i].at_server = sock_accept(listener);
		require(connections[i].at_server);
	}
}

/* Reads only after an event, as a program would. */
static uint32_t take(struct sock *sock)
{
	return sock_take_event(sock) ? sock_read(sock, UINT32_MAX) : 0;
}

static void answer_a_burst(void)
{
	uint64_t first = next_flow;

	next_flow += min_of(flows, BURST);
	for (uint64_t i = first; i < next_flow; i++)
		sock_write(connections[i % flows].at_client, MESSAGE_BYTES);
	ends_exchange(&client);
	for (uint64_t i = first; i < next_flow; i++) {
		bytes_to_server += take(connections[i % flows].at_server);
		sock_write(connections[i % flows].at_server, MESSAGE_BYTES);
	}
	ends_exchange(&server);
	for (uint64_t i = first; i < next_flow; i++)
		bytes_to_client += take(connections[i % flows].at_client);
	requests += next_flow - first;
	ends_pass_time((next_flow - first) * REQUEST_MICROSECONDS);
}

static void stream_a_while(void)
{
	struct connection *connection = &connections[next_flow++ % flows];

	while (sock_unacked(connection->at_client) + PATTERN_BYTES <= STREAM_BYTES)
		sock_write(connection->at_client, PATTERN_BYTES);
	ends_exchange(&client);
	bytes_to_server += take(connection->at_server);
	ends_exchange(&server);
	ends_pass_time(STREAM_MICROSECONDS);
}

static void work(uint64_t ms, uint64_t least_steps)
{
	uint64_t end = nanoseconds_now() + ms * MILLION;

	while (next_flow < least_steps || nanoseconds_now() < end)
		(stream ? stream_a_while : answer_a_burst)();
}

/* Checks the counters. For a stream, more may have been delivered than the program has read yet. */
static void require_carried(void)
{
	uint64_t resent = host_stat(client.host, fast_retransmits) +
			  host_stat(client.host, retransmit_timeouts);

	if (!bytes_to_server || host_stat(server.host, rx_bytes) < bytes_to_server ||
	    host_stat(client.host, rx_bytes) != bytes_to_client || resent ||
	    (!stream &&
	     (bytes_to_server != requests * MESSAGE_BYTES || bytes_to_client != bytes_to_server)))
		errx(EXIT_FAILURE, "the fast paths did not carry every byte, once and at once");
}

static uint64_t frames_sent(const struct end *end)
{
	return host_stat(end->other->host, rx_packets);
}

int main(UNUSED int argc, char **argv)
{
	uint64_t in, out, earlier_requests, earlier_bytes;
	double packets;

	read_options(argv, purpose, settings);
	ends_init(offload);
	connect_all();
	work(WARM_UP_MS, 2 * flows);
	client.nanoseconds = server.nanoseconds = 0;
	in = frames_sent(&client);
	out = frames_sent(&server);
	earlier_requests = requests;
	earlier_bytes = bytes_to_server;

	work(run_ms, next_flow + 1);
	require_carried();
	in = frames_sent(&client) - in;
	out = frames_sent(&server) - out;
	printf("{\"requests\": %" PRIu64 ", \"bytes_to_server\": %" PRIu64
	       ", \"packets_to_server\": %" PRIu64 ", \"packets_to_client\": %" PRIu64,
	       requests - earlier_requests, bytes_to_server - earlier_bytes, in, out);
	/* A stream's time is divided by its data segments only, and so includes the ACKs' cost. */
	packets = (double)(stream ? in : in + out);
	if (!stream)
		printf(", \"server_ns_per_request\": %.1f",
		       (double)server.nanoseconds / (double)(requests - earlier_requests));
	printf(", \"server_ns_per_packet\": %.1f, \"client_ns_per_packet\": %.1f}\n",
	       (double)server.nanoseconds / packets, (double)client.nanoseconds / packets);
	return EXIT_SUCCESS;
}
