/* accelctl connections: lists sockets, in the manner of ss. */
#include <arpa/inet.h>
#include <stdlib.h>

#include "ctl/commands.h"
#include "ctl/names.h"
#include "ctl/reports.h"
#include "ctl/table.h"

enum {
	LISTENING,
	PID,
	PORT
};

struct address_text {
	char text[INET6_ADDRSTRLEN];
};

static const char *state_name(uint8_t state)
{
	/* By Linux's numbers, with the names that ss gives them. */
	static const char *const names[] = { "UNKNOWN",	   "ESTAB",	 "SYN-SENT",  "SYN-RECV",
					     "FIN-WAIT-1", "FIN-WAIT-2", "TIME-WAIT", "UNCONN",
					     "CLOSE-WAIT", "LAST-ACK",	 "LISTEN",    "CLOSING" };

	return names[state < ARRAY_SIZE(names) ? state : 0];
}

static struct address_text address_text(const struct address *address)
{
	struct address_text result;
	bool v4 = address_is_v4(address);

	inet_ntop(v4 ? AF_INET : AF_INET6, &address->words[v4 ? 3 : 0], result.text,
		  sizeof(result.text));
	return result;
}

static void add_end(struct table *table, const struct address *address, uint16_t port)
{
	if (port)
		table_cell(table, address_is_v4(address) ? "%s:%u" : "[%s]:%u",
			   address_text(address).text, ntohs(port));
	else
		table_cell(table, "*");
}

static void add_rows(struct table *table, const void *context)
{
	const struct listing *sockets = context;

	listing_for_each(struct socket_entry, item, sockets) {
		table_cell(table, "%s", state_name(item->state));
		table_cell(table, "%u", item->receive_queue);
		table_cell(table, "%u", item->send_queue);
		add_end(table, &item->tuple.local, item->tuple.local_port);
		add_end(table, &item->tuple.remote, item->tuple.remote_port);
		if (item->rtt)
			table_cell(table, "%u.%03u", item->rtt / 1000, item->rtt % 1000);
		else
			table_cell(table, "%s", item->local ? "direct" : "");
		table_cell(table, "%u", item->retransmissions);
		table_cell(table, "%s", name_of_user(item->entry.user));
		table_pids(table, pids_of(item), item->entry.pid_count);
		table_cell(table, "%s", item->entry.name);
	}
}

static void write_connection(struct writer *out, const struct socket_entry *item)
{
	write_string(out, "peer_address", address_text(&item->tuple.remote).text);
	write_number(out, "peer_port", ntohs(item->tuple.remote_port));
	write_flag(out, "inside_host", item->local);
	write_number(out, "receive_queue", item->receive_queue);
	write_number(out, "send_queue", item->send_queue);
	write_number(out, "rtt_us", item->rtt ? (int64_t)item->rtt : -1);
	write_number(out, "retransmissions", item->retransmissions);
	write_number(out, "bytes_received", (int64_t)item->bytes_received);
	write_number(out, "bytes_acked", (int64_t)item->bytes_acked);
}

static void write_listener(struct writer *out, const struct socket_entry *item)
{
	write_number(out, "accept_queue", item->receive_queue);
	write_number(out, "backlog", item->send_queue);
	write_number(out, "half_open", item->half_open);
}

static void write_sockets(struct writer *out, const struct listing *sockets, bool listeners)
{
	write_list(out, listeners ? "listeners" : "connections");
	listing_for_each(struct socket_entry, item, sockets) {
		if ((item->state == LISTED_LISTENER) != listeners)
			continue;
		write_row(out);
		write_string(out, "state", state_name(item->state));
		write_string(out, "local_address", address_text(&item->tuple.local).text);
		write_number(out, "local_port", ntohs(item->tuple.local_port));
		(listeners ? write_listener : write_connection)(out, item);
		listing_write_owner(out, &item->entry, pids_of(item));
		write_row_end(out);
	}
	write_list_end(out);
}

void connections_report(FILE *file, const struct listing *sockets, bool json)
{
	static const struct column columns[] = {
		{ "STATE" }, { "RECV-Q", true }, { "SEND-Q", true },  { "LOCAL" },
		{ "PEER" },  { "RTT-MS", true }, { "RETRANS", true }, { "USER" },
		{ "PIDS" },  { "NAME" },
	};
	struct writer out = { file, true };

	if (!json) {
		table_print(file, columns, ARRAY_SIZE(columns), add_rows, sockets);
		return;
	}
	write_begin(&out);
	write_sockets(&out, sockets, true);
	write_sockets(&out, sockets, false);
	write_end(&out);
}

static int run(const struct invocation *call)
{
	uint64_t pid = 0, port = 0;
	struct listing sockets;
	bool whole;

	if (!command_number(call, PID, 1, INT32_MAX, &pid) ||
	    !command_number(call, PORT, 1, UINT16_MAX, &port))
		return EXIT_USAGE;
	whole = listing_ask(call->socket, CONTROL_SOCKETS,
			    (struct listing_filter){ (int32_t)pid, htons((uint16_t)port),
						     call->values[LISTENING] != NULL },
			    &sockets);
	if (whole)
		connections_report(stdout, &sockets, call->json);
	free(sockets.bytes);
	return whole ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command connections_command = {
	.name = "connections",
	.summary = "the listeners and connections that accel serves",
	.details = "RECV-Q is what the program has not read, and SEND-Q what the peer has not\n"
		   "acknowledged. For a listener they are the connections that wait to be accepted,\n"
		   "and the backlog. Users other than root see only their own.",
	.options = {
		[LISTENING] = { "--listening", "-l", NULL, "only listeners" },
		[PID] = { "--pid", "-p", "PID", "only the sockets that this process holds" },
		[PORT] = { "--port", NULL, "PORT", "only those with this port at either end" },
	},
	.run = run,
	.has_json = true,
};
