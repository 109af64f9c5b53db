/* Members of the broker: they offer ends of real connections, and scribble on what they get. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/abi/direct_rings.h"
#include "common/daemons/system.h"
#include "slowpath/util/sockets.h"
#include "tests/fuzz/control/control.h"

/* Descriptors are 0 while they are not open. */
static int members[2];

static struct connection {
	int ends[2];
	uint64_t cookies[2];
	bool offered[2];
	struct direct_side *sides; /* of its latest grant, or NULL */
} connections[3];

static void close_end(int *fd, bool reset)
{
	if (*fd) {
		setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){ reset, 0 },
			   sizeof(struct linger));
		close(*fd);
	}
	*fd = 0;
}

static void end_connection(struct connection *connection)
{
	close_end(&connection->ends[0], true);
	close_end(&connection->ends[1], true);
	if (connection->sides)
		munmap(connection->sides, PAGE_BYTES);
	*connection = (struct connection){ 0 };
}

static void open_connection(struct connection *connection)
{
	const int family = take_one_in(2) ? AF_INET6 : AF_INET;
	struct address address = address_from_v4(htonl(INADDR_LOOPBACK));
	int listener = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0), *ends = connection->ends;
	union socket_name name;
	socklen_t size;

	end_connection(connection);
	if (family == AF_INET6 && take_one_in(2))
		memcpy(&address, &in6addr_loopback, sizeof(address));
	size = name_join(&name, family, &address, 0);
	ends[0] = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	require(!bind(listener, &name.any, size) && !listen(listener, 1) &&
		!getsockname(listener, &name.any, &size) && !connect(ends[0], &name.any, size));
	ends[1] = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	close(listener);
	for (int end = 0; end < 2; end++)
		require(socket_get(ends[end], SOL_SOCKET, SO_COOKIE, &connection->cookies[end],
				   sizeof(uint64_t)));
}

/* Rings may come only for a connection of which both ends have been offered. */
static void take_grant(const struct control_message *message, const struct fd_list *fds)
{
	struct connection *connection = &connections[message->id / 2 % ARRAY_SIZE(connections)];

	require(fds->count == 1 && message->grant.side < 2);
	require(ftruncate(fds->fds[0], 0) && errno == EPERM);
	require(connection->cookies[message->id % 2] == message->grant.cookie);
	require(connection->offered[0] && connection->offered[1]);
	if (connection->sides)
		munmap(connection->sides, PAGE_BYTES);
	require((connection->sides = map_shared(fds->fds[0], PAGE_BYTES)));
}

/* Reads grants up to a reply, the end, or an empty queue. Returns the reply's descriptor or -1. */
static int read_messages(int *member, uint32_t awaited)
{
	struct control_message message;
	struct fd_list fds;
	ssize_t length;

	while ((length = message_receive(*member, &message, sizeof(message), &fds, 0)) > 0) {
		require(control_reply_is_valid(&message, (size_t)length));
		if (message.op != CONTROL_GRANT) {
			require(message.op == awaited);
			require(fds.count == (!message.result && awaited != CONTROL_OFFER));
			return fds.count ? fds.fds[0] : -1;
		}
		take_grant(&message, &fds);
		fd_list_close(&fds);
	}
	require(length != -EAGAIN || !awaited);
	if (length != -EAGAIN)
		close_end(member, false);
	return -1;
}

static int request(int *member, struct control_message message, struct fd_list fds)
{
	int result;

	if (!*member)
		return -1;
	message_send(*member, &message, control_finish_request(&message), &fds, 0);
	daemon_run(take_one_in(16) ? (int)take_below(4) : -1);
	result = read_messages(member, message.op);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		if (members[i])
			read_messages(&members[i], 0);
	}
	daemon_run(-1);
	return result;
}

static int *take_member(void)
{
	int *member = &take_from(members), ticket;

	if (*member)
		return member;
	*member = daemon_connect();
	daemon_run(-1);
	ticket = request(member, (struct control_message){ .op = CONTROL_JOIN_DIRECT },
			 (struct fd_list){ 0 });
	if (ticket >= 0)
		descriptors_keep(ticket, UNSUITABLE);
	else
		close_end(member, false);
	return member;
}

static void offer(struct connection *connection, uint32_t end)
{
	const struct control_message message = { .op = CONTROL_OFFER,
						 .id = (connection - connections) * 2 + end };
	int *member = take_member();

	connection->offered[end] = true;
	if (connection->ends[end])
		request(member, message, (struct fd_list){ 1, { connection->ends[end] } });
}

static void scribble(struct direct_side *side)
{
	side->flags = take_below(2 * DIRECT_REVOKED);
	side->report.left_for = take_below(REASON_COUNT + 3);
	side->report.received += take_error();
	side->report.received_by_ring += take_error();
	side->report.sent = (uint64_t)take32() << take_below(33);
	side->written += take_error();
}

static void rescue(struct connection *connection, uint32_t end)
{
	struct control_message message = { .op = CONTROL_BEGIN_RESCUE };
	struct fd_list fds = { 1, { connection->ends[end] } };
	int *member = take_member(), file, fresh;

	if (!connection->ends[end])
		return;
	if (!take_one_in(4))
		close_end(&connection->ends[!end], take_one_in(2));
	file = request(member, message, fds);
	message.op = CONTROL_RESCUE;
	message.rescue = (struct rescue_request){ take_size(19), take_below(RESCUE_ENDINGS + 1) };
	fds.fds[fds.count++] =
		file >= 0 && !take_one_in(8) ? file : take_descriptor(UNSUITABLE)->fd;
	fresh = request(member, message, fds);
	if (file >= 0)
		close(file);
	if (fresh < 0)
		return;
	require(!connection->ends[!end]);
	descriptors_keep(fresh, FRESH_SOCKET);
}

void use_broker(void)
{
	struct connection *connection = &take_from(connections);
	uint32_t end = take_below(2);

	if (!connection->cookies[0] || take_one_in(8))
		open_connection(connection);
	switch (take_below(8)) {
	case 0:
		offer(connection, end);
		break;
	case 1:
		close_end(&connection->ends[end], take_one_in(2));
		break;
	case 2:
		close_end(&take_from(members), false);
		daemon_run(-1);
		break;
	case 3:
		if (connection->sides)
			scribble(&connection->sides[end]);
		break;
	default:
		offer(connection, end);
		offer(connection, !end);
		if (take_one_in(3))
			rescue(connection, end);
	}
}

void members_end_all(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		close_end(&members[i], false);
	for (size_t i = 0; i < ARRAY_SIZE(connections); i++)
		end_connection(&connections[i]);
	daemon_run(-1);
}
