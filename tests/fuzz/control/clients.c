/* The clients: they send requests, and check acceld's replies against the protocol. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/daemons/system.h"
#include "tests/fuzz/control/control.h"

#define POOL_FILE_CHUNKS 2

static struct process {
	int fd; /* 0 while it has no connection */
	bool attached, joined;
	uint32_t token;
	int arena_fd;
	struct arena *arena;
} processes[4], *current = processes;

static uint32_t last_endpoint;

/* What the protocol says of each request. */
static const struct rule {
	bool for_anyone, for_members, no_reply, with_socket;
	unsigned reply_fds;
} rules[CONTROL_OPS] = {
	[CONTROL_ATTACH] = { .for_anyone = true, .reply_fds = 2 },
	[CONTROL_FORK] = { .reply_fds = 1 },
	[CONTROL_LISTEN] = { .with_socket = true },
	[CONTROL_CONNECT] = { .with_socket = true },
	[CONTROL_DOORBELL] = { .reply_fds = 1 },
	[CONTROL_RING] = { .no_reply = true },
	[CONTROL_WAKE] = { .no_reply = true },
	[CONTROL_STATS] = { .for_anyone = true },
	[CONTROL_HAND_BACK] = { .with_socket = true },
	[CONTROL_COLLECT] = { .reply_fds = 1 },
	[CONTROL_LEFT] = { .no_reply = true },
	[CONTROL_USERFAULTFD] = { .for_anyone = true, .reply_fds = 1 },
	[CONTROL_PLACEMENT] = { .for_anyone = true },
	[CONTROL_PROGRAMS] = { .for_anyone = true },
	[CONTROL_SOCKETS] = { .for_anyone = true },
	[CONTROL_CAPTURE] = { .for_anyone = true, .reply_fds = 1 },
	[CONTROL_UNPIN] = { .no_reply = true },
	[CONTROL_HELLO] = { .no_reply = true },
	[CONTROL_REJOIN] = { .for_anyone = true, .with_socket = true },
	[CONTROL_POOL] = { .with_socket = true },
	[CONTROL_REVIEW] = { .no_reply = true },
	[CONTROL_JOIN_DIRECT] = { .for_anyone = true, .reply_fds = 1 },
	[CONTROL_PING] = { .for_members = true },
	[CONTROL_WITHDRAW] = { .for_members = true },
	[CONTROL_OFFER] = { .for_members = true, .with_socket = true },
	[CONTROL_BEGIN_RESCUE] = { .for_members = true, .with_socket = true, .reply_fds = 1 },
	[CONTROL_RESCUE] = { .for_members = true, .with_socket = true, .reply_fds = 1 },
	[CONTROL_SEPARATE] = { .reply_fds = 1 },
};

struct request {
	struct control_message message;
	uint8_t excess[8];
	size_t length;
	struct fd_list fds;
	bool unsuitable; /* the first descriptor is no TCP socket that acceld may accept */
	bool pool_file;	 /* the first descriptor is a pool file */
	int spare;	 /* for daemon_run() */
};

static void end_process(struct process *process)
{
	if (process->fd)
		close(process->fd);
	if (process->arena) {
		munmap(process->arena, sizeof(*process->arena));
		close(process->arena_fd);
	}
	*process = (struct process){ 0 };
	daemon_run(-1);
}

static void attach(struct process *process, int arena_fd, uint32_t token)
{
	process->token = token;
	process->attached = true;
	process->arena_fd = dup(arena_fd);
	process->arena = map_shared(arena_fd, sizeof(struct arena));
	require(process->arena);
	/* A program that could shrink it would make the daemons fault. */
	require(ftruncate(arena_fd, 0) && errno == EPERM);
}

static void take_over(uint32_t op, uint32_t id, struct fd_list *fds)
{
	struct process *child = &take_from(processes);

	if (op == CONTROL_ATTACH) {
		require(!current->attached);
		attach(current, fds->fds[0], id);
	} else if (op == CONTROL_FORK && child != current) {
		end_process(child);
		child->fd = dup(fds->fds[0]);
		attach(child, current->arena_fd, id);
	} else if (op == CONTROL_LISTEN || op == CONTROL_CONNECT) {
		require(id && id < MAX_ENDPOINTS);
		last_endpoint = id;
	} else if (op == CONTROL_JOIN_DIRECT) {
		require(!current->attached);
		current->joined = true;
	} else if (op == CONTROL_COLLECT) {
		descriptors_keep(dup(fds->fds[0]), FRESH_SOCKET);
	}
}

static uint32_t take_id(void)
{
	uint32_t id = take_one_in(4) ? take_below(8) : last_endpoint + take_one_in(4);

	return take_one_in(4) ? id + take_error() : id;
}

static void add_pool_file(struct request *request)
{
	int fd = memfd_create("pool", MFD_CLOEXEC);

	require(!fallocate(fd, 0, 0, (off_t)POOL_FILE_CHUNKS * LARGE_CHUNK));
	request->fds.fds[request->fds.count++] = fd;
	request->pool_file = true;
	if (!take_one_in(4))
		request->message.id = 1 + take_below(POOL_FILE_CHUNKS);
}

/* Changes the length that is sent, the length that the header claims, or both alike. */
static void spoil_length(struct request *request)
{
	const uint32_t most = sizeof(request->message) + sizeof(request->excess);
	uint32_t choice = take16(), length = choice % most, how = choice / most % 3;

	if (how != 1)
		request->length = length;
	if (how != 0)
		request->message.length = length - (uint32_t)CONTROL_HEADER_BYTES;
}

static void take_request(struct request *request, uint32_t op)
{
	struct control_message *message = &request->message;
	bool opens = op == CONTROL_LISTEN || op == CONTROL_CONNECT;
	uint32_t quirk = take_below(64), count = op < CONTROL_OPS && rules[op].with_socket;

	*request = (struct request){ .message.op = op };
	request->length = control_finish_request(message);
	message->id = op == CONTROL_LISTEN && !take_one_in(4) ? 0 : take_id();
	if (quirk == 63)
		message->version = take32();
	if (quirk == 62)
		spoil_length(request);
	if (quirk >= 58 && quirk < 62)
		count = quirk - 58;
	if (!opens)
		message->reason = take_one_in(8) ? take_error() : take_below(REASON_COUNT + 1);
	else if (take_one_in(4))
		take_bytes(&message->open.settings, sizeof(message->open.settings));
	if (op == CONTROL_CONNECT) {
		message->open.address = take_address();
		message->open.port = take_port();
		message->open.spares = quirk % 4 == 3 ? (uint16_t)quirk : message->open.spares;
	}
	if (op == CONTROL_POOL && count && !take_one_in(4))
		add_pool_file(request);
	while (request->fds.count < count) {
		const struct shown *shown =
			take_descriptor(op == CONTROL_LISTEN ? LISTENING_SOCKET : FRESH_SOCKET);

		request->unsuitable |= !request->fds.count && shown->kind == UNSUITABLE;
		request->fds.fds[request->fds.count++] = dup(shown->fd);
	}
}

static bool is_valid(const struct request *request)
{
	uint32_t op = request->message.op;

	return request->length == CONTROL_HEADER_BYTES + control_request_length(op) &&
	       request->message.length == control_request_length(op) &&
	       request->message.version == PROTOCOL_VERSION && op && op < CONTROL_OPS &&
	       op != CONTROL_DRAINING && op != CONTROL_HANDOFF && op != CONTROL_CLIENTS &&
	       op != CONTROL_GRANT && rules[op].for_members == current->joined &&
	       (current->attached || current->joined || rules[op].for_anyone);
}

static void check_outcome(const struct request *request, unsigned fds_sent)
{
	uint32_t op = request->message.op;
	struct control_message reply;
	struct fd_list fds;
	ssize_t length = message_receive(current->fd, &reply, sizeof(reply), &fds, MSG_DONTWAIT);

	/* Short of descriptors, acceld leaves a message with several unread, and hangs up. */
	if (length == -ECONNRESET && fds_sent > 1 && request->spare >= 0) {
		end_process(current);
		return;
	}
	if (!is_valid(request)) {
		require(!length || (reply.result == -EPROTO && !fds.count));
		require(!recv(current->fd, &reply, sizeof(reply), MSG_DONTWAIT));
		end_process(current);
		return;
	}
	if (rules[op].no_reply) {
		require(length == -EAGAIN);
		return;
	}
	require(length > 0 && control_reply_is_valid(&reply, (size_t)length) && reply.op == op);
	/* A client that shows a ticket gets none. */
	require(reply.result <= 0 && (fds.count == (reply.result ? 0 : rules[op].reply_fds) ||
				      (op == CONTROL_JOIN_DIRECT && fds_sent)));
	if (rules[op].with_socket && (fds_sent != 1 || request->unsuitable))
		require(reply.result);
	/* None of the descriptors that are shown is an arena. */
	if (op == CONTROL_REJOIN)
		require(reply.result);
	if (op == CONTROL_POOL && !reply.result)
		require(request->pool_file && request->message.id - 1 < POOL_FILE_CHUNKS);
	if (op == CONTROL_USERFAULTFD)
		require(reply.result == (daemon_lists_us() && !current->attached ? 0 : -EPERM));
	if (op == CONTROL_PROGRAMS || op == CONTROL_SOCKETS || op == CONTROL_CAPTURE)
		require(!current->attached || reply.result == -EPERM);
	if (op == CONTROL_SYNC)
		require(reply.echo == request->message.echo);
	if (!reply.result)
		take_over(op, reply.id, &fds);
	fd_list_close(&fds);
}

static int take_spare(void)
{
	return take_one_in(16) ? (int)take_below(4) : -1;
}

static unsigned send_request(struct request *request)
{
	unsigned count = request->fds.count;

	require(message_send(current->fd, request, request->length, &request->fds, 0) >= 0);
	fd_list_close(&request->fds);
	return count;
}

static void exchange(uint32_t op)
{
	struct request request;
	unsigned fds_sent;

	take_request(&request, op);
	fds_sent = send_request(&request);
	request.spare = take_spare();
	daemon_run(request.spare);
	check_outcome(&request, fds_sent);
	/* Let acceld see the end of a child's connection that no process took. */
	daemon_run(-1);
}

/* Picks `current`, and connects it if need be. Returns false if acceld has refused it. */
static bool take_process(void)
{
	char byte;

	if (take_one_in(4))
		current = &take_from(processes);
	if (current->fd)
		return true;
	current->fd = daemon_connect();
	daemon_run(take_spare());
	if (!recv(current->fd, &byte, 1, MSG_DONTWAIT))
		end_process(current);
	else if (!take_one_in(8))
		exchange(CONTROL_ATTACH);
	return current->fd;
}

static uint32_t take_op(void)
{
	static const uint32_t deepest[] = { CONTROL_LISTEN, CONTROL_CONNECT, CONTROL_CONNECT,
					    CONTROL_HAND_BACK };
	uint32_t op;

	if (take_one_in(2))
		return take_from(deepest);
	op = take_one_in(32) ? take32() : take_below(CONTROL_OPS + 1);
	/* A drain concerns every client, and so has an action of its own. */
	return op == CONTROL_DRAIN ? CONTROL_SYNC : op;
}

void ask(void)
{
	if (take_process())
		exchange(take_op());
}

/* A client sends requests and reads no replies. It may be gone before acceld reads them. */
void send_and_die(void)
{
	uint32_t count = 1 + take_below(4);
	struct request request;

	if (!take_process())
		return;
	for (uint32_t i = 0; i < count; i++) {
		take_request(&request, take_op());
		send_request(&request);
	}
	for (uint32_t early = take_below(count + 1); early; early--)
		daemon_run(-1);
	end_process(current);
	/* One round a request, and one for the end of each child that they made. */
	for (uint32_t i = 0; i <= count; i++)
		daemon_run(-1);
}

void use_endpoint(void)
{
	if (take_process() && current->arena)
		endpoint_use(current->arena, take_id() % MAX_ENDPOINTS);
}

/* Sends the requests of a connection's life in order, which reaches the deepest code. */
void live_a_connection(void)
{
	static const uint32_t life[] = { CONTROL_LISTEN, CONTROL_CONNECT, CONTROL_HAND_BACK,
					 CONTROL_COLLECT };

	for (size_t i = 0; i < ARRAY_SIZE(life) && take_process(); i++) {
		exchange(life[i]);
		for (uint32_t uses = take_below(3); uses && current->arena; uses--)
			endpoint_use(current->arena,
				     (last_endpoint + take_one_in(3)) % MAX_ENDPOINTS);
	}
}

/* Checks what a drain sends: CONTROL_DRAINING, then only handoffs, and then the hang-up. */
static void read_handoffs(struct process *process)
{
	struct handoff handoff;
	struct fd_list fds;
	ssize_t length;

	for (bool first = true;; first = false) {
		length =
			message_receive(process->fd, &handoff, sizeof(handoff), &fds, MSG_DONTWAIT);
		if (!length && !first)
			break;
		require(length == sizeof(handoff) && fds.count == !first);
		require(handoff.length == sizeof(handoff) - CONTROL_HEADER_BYTES);
		require(first == (handoff.op == CONTROL_DRAINING));
		if (fds.count)
			descriptors_keep(fds.fds[0],
					 handoff.op == CONTROL_HANDOFF ? FRESH_SOCKET : UNSUITABLE);
	}
	close(process->fd);
	process->fd = 0;
}

/* Corrupts the parts of an arena that acceld reads when it reattaches that. */
static void scramble(struct arena *arena)
{
	uint32_t id = take_id() % MAX_ENDPOINTS, slot = take_below(6);
	struct endpoint *endpoint = &arena->endpoints[id];

	arena->holders[slot].endpoints[id / 64] |= bit_of(id);
	arena->holders[slot].chunks[0] = take_one_in(4);
	arena->loans.begun = true;
	arena->loans.references[LARGE_CHUNKS + slot] = 1;
	arena->tokens[slot] ^= take_one_in(4) ? take_error() : 0;
	arena->process_slots += take_one_in(4) ? take_below(8) : 0;
	arena->pids[slot] = take_one_in(2) ? INT32_MAX : -1;
	endpoint->status = take8();
	endpoint->accept_queue += take_error();
	endpoint->rx.written += take_below(2);
	endpoint->rx.first = take_one_in(2) ? take_below(4) : SMALL_CHUNKS + take_error();
	arena->store.chunks[endpoint->rx.first % POOL_CHUNKS].next = take_below(4) + take_error();
}

static void rejoin(struct process *process)
{
	struct control_message message = { .op = CONTROL_REJOIN, .id = process->token };
	struct fd_list fds = { 1, { process->arena_fd } };
	ssize_t length;

	message.id = take_one_in(8) ? take_below(6) : message.id;
	process->fd = daemon_connect();
	daemon_run(-1);
	require(message_send(process->fd, &message, control_finish_request(&message), &fds, 0) > 0);
	daemon_run(take_spare());
	length = message_receive(process->fd, &message, sizeof(message), &fds, MSG_DONTWAIT);
	require(length > 0 && control_reply_is_valid(&message, (size_t)length));
	require(fds.count == !message.result);
	fd_list_close(&fds);
	process->token = message.id;
	if (message.result)
		end_process(process);
}

void outlive_daemon(void)
{
	struct process *end = processes + ARRAY_SIZE(processes);

	daemon_drain();
	for (struct process *process = processes; process < end; process++) {
		if (process->joined)
			end_process(process);
		if (!process->attached)
			continue;
		read_handoffs(process);
		for (uint32_t times = take_below(4); times; times--)
			scramble(process->arena);
	}
	for (struct process *process = processes; process < end; process++) {
		if (process->attached)
			(take_one_in(4) ? end_process : rejoin)(process);
	}
}

void clients_end_all(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(processes); i++)
		end_process(&processes[i]);
	current = processes;
	last_endpoint = 0;
}
