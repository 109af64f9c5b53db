/* What acceld says of programs and sockets, and how it cuts that into pages. */
#include "slowpath/control/listing.h"

#include <stdlib.h>
#include <unistd.h>

#include "slowpath/control/server.h"
#include "slowpath/direct/pairs.h"
#include "tests/unit/rig/scene.h"

#define assert_program_stat(app, name, value) \
	assert_int_equal(program_stat_of(app, STAT_##name), value)

static uint64_t program_stat_of(const struct app *app, enum stat_id id)
{
	uint64_t stats[STAT_COUNT];

	program_read_stats(&app->program, stats);
	return stats[id];
}

static bool describe(const struct sock *sock, struct socket_entry *entry)
{
	return stack_describe(&scene.host->stack, &sock->app->program, sock->id, entry);
}

TEST_IN(established, a_connection_has_its_queues_round_trip_and_retransmissions)
{
	struct socket_entry entry;

	SEND(ACK, 1, 1, 300);
	sock_read(scene.sock, 100);
	sock_write(scene.sock, 70);
	EXPECT(ACK, 1, 301, 70);
	require(describe(scene.sock, &entry));
	assert_int_equal(entry.rtt, RTT);
	host_await_frame(scene.host, AGES);
	EXPECT(ACK, 1, 301, 70);
	SEND(ACK, 301, 21);

	require(describe(scene.sock, &entry));
	assert_int_equal(entry.state, CONN_ESTABLISHED);
	assert_int_equal(entry.receive_queue, 200);
	assert_int_equal(entry.send_queue, 50);
	assert_int_equal(entry.retransmissions, 1);
	assert_int_equal(entry.bytes_received, 300);
	assert_int_equal(entry.bytes_acked, 20);
	assert_program_stat(scene.app, rx_bytes, 300);
	assert_program_stat(scene.app, tx_bytes, 70);
	assert_program_stat(scene.app, connections, 1);

	SEND(RST, 301);
	host_discard_frames(scene.host);
	assert_false(describe(scene.sock, &entry));
	assert_program_stat(scene.app, connections, 0);
	assert_program_stat(scene.app, connections_opened, 1);
}

TEST_IN(established, a_fin_shows_before_the_slow_path_has_had_cause_to_look)
{
	struct socket_entry entry;

	SEND(FIN_ACK, 1, 1);
	EXPECT(ACK, 1, 2);
	require(describe(scene.sock, &entry));
	assert_int_equal(entry.state, CONN_CLOSE_WAIT);
}

TEST_IN(established, nonsense_in_the_arena_and_a_held_lock_do_not_matter)
{
	struct conn *conn = conn_of_endpoint(&scene.app->program, scene.sock->id);
	struct socket_entry entry;

	scene.sock->endpoint->rx_consumed += 5;
	conn->flow->lock.owner = LOCK_FAST;
	require(describe(scene.sock, &entry));
	conn->flow->lock.owner = LOCK_FREE;
	scene.sock->endpoint->rx_consumed -= 5;
	assert_int_equal(entry.receive_queue, 0);
}

TEST_IN(syn_received, a_listener_has_its_handshakes_and_its_accept_queue)
{
	struct socket_entry entry;

	require(describe(scene.listener, &entry));
	assert_int_equal(entry.half_open, 1);
	SEND(ACK, 1, 1);
	require(describe(scene.listener, &entry));
	assert_int_equal(entry.half_open, 0);
	assert_int_equal(entry.receive_queue, 1);
	assert_int_equal(entry.send_queue, BACKLOG);
	require(sock_accept(scene.listener));
	require(describe(scene.listener, &entry));
	assert_int_equal(entry.receive_queue, 0);
	assert_program_stat(scene.app, listeners, 1);

	sock_request(scene.listener, REQUEST_RETIRE);
	SILENCE(0);
	assert_false(describe(scene.listener, &entry));
	assert_program_stat(scene.app, listeners, 0);
}

TEST_IN(listen, each_program_has_its_own_bytes_and_reasons)
{
	const struct address far = address_from_v4(htonl(0xc6130001));
	struct app *other = app_create(scene.host);
	struct sock *client = app_connect_by_mirror(other, CLIENT_PORT, SERVER_PORT);

	require(sock_accept(scene.listener));
	sock_write(client, 10);
	SILENCE(0);
	assert_int_equal(app_try_connect(other, 1, &far, 1), CONTROL_USE_KERNEL);
	scene.host->kernel_rebuilds = true;
	assert_int_equal(
		stack_hand_back(&scene.host->stack, &other->program, client->id, REASON_exec), 0);

	for (int is_other = 0; is_other <= 1; is_other++) {
		const struct app *app = is_other ? other : scene.app;

		assert_program_stat(app, tx_bytes, is_other ? 10 : 0);
		assert_program_stat(app, rx_bytes, is_other ? 0 : 10);
		assert_program_stat(app, kernel_no_route, is_other);
		assert_program_stat(app, handed_back_exec, is_other);
		assert_program_stat(app, connections, !is_other);
	}
}

/*
 * The remaining tests use programs as acceld's registry keeps them. Their sockets are all still
 * connecting.
 */

#define CROWDS 2u
#define FIRST_USER 1000u

static struct attached_program *crowds[CROWDS];
static struct client processes[MAX_PROCESSES];
static struct stack_io io;
static struct broker broker;
static struct server server = { .broker = &broker };

struct attached_program *registry_find(struct server *unused UNUSED, uint32_t index)
{
	return index - HOST_APPS < CROWDS ? crowds[index - HOST_APPS] : NULL;
}

void pair_describe_end(const struct pair_end *end, struct socket_entry *entry)
{
	*entry = (struct socket_entry){ .tuple = end->proven.tuple, .local = true };
}

static void ignore(struct program *program UNUSED)
{
}

static int in_crowds(void **state)
{
	in_closed(state);
	io = *scene.host->stack.io;
	io.program_idle = ignore;
	scene.host->stack.io = &io;
	scene.host->neighbours_unknown = true;
	for (uint32_t i = 0; i < CROWDS; i++) {
		require((crowds[i] = calloc(1, sizeof(*crowds[i]))));
		program_init(&crowds[i]->program, &scene.host->stack, HOST_APPS + i,
			     sparse_alloc(sizeof(struct arena)));
		program_set_user(&crowds[i]->program, FIRST_USER + i);
		crowds[i]->processes.limit = MAX_PROCESSES;
	}
	return 0;
}

static int crowds_end(void **state)
{
	for (uint32_t i = 0; i < CROWDS; i++) {
		stack_release_all(&scene.host->stack, &crowds[i]->program);
		sparse_free(crowds[i]->program.arena, sizeof(struct arena));
		program_free(&crowds[i]->program);
		id_alloc_free(&crowds[i]->processes);
		free(crowds[i]);
	}
	return scene_end(state);
}

/* Adds sockets. Each number has a peer and port of its own, from which number_of() recovers it. */
static void add_sockets(uint32_t crowd, uint32_t first, uint32_t count)
{
	for (uint32_t number = first; number < first + count; number++) {
		const struct tuple tuple = { scene.host->address,
					     station_address(10 + number / 50000),
					     htons(1000 + number % 50000), htons(80 + crowd) };
		const struct route route = { ROUTE_NETDEV, tuple.local, tuple.remote, NETDEV_MTU };

		require(stack_connect(&scene.host->stack, &crowds[crowd]->program, &tuple, &route,
				      &(struct tcp_settings){ 0 }, -1) > 0);
	}
}

static uint32_t number_of(const struct socket_entry *socket)
{
	return (ntohl(socket->tuple.remote.words[3]) % 256 - 10) * 50000 +
	       ntohs(socket->tuple.local_port) - 1000;
}

struct tally {
	uint32_t pages, entries, fullest, pids;
	uint8_t *seen; /* by socket, if not NULL */
};

static void list(uid_t user, enum control_op op, struct listing_filter filter, struct tally *tally)
{
	struct control_message request = { .op = op, .filter = filter };

	do {
		const struct listing_entry *entry;
		uint32_t before = tally->entries;
		struct iovec page;
		int next = listing_fill(&scene.host->stack,
					&(struct client){ .server = &server, .user = user },
					&request, &page);

		require(page.iov_len <= LISTING_PAGE_BYTES && (!next || next > (int)request.id));
		for (size_t at = 0; at < page.iov_len; at += entry->size, tally->entries++) {
			entry = (const struct listing_entry *)((char *)page.iov_base + at);
			require(user == ROOT_USER || entry->user == user);
			tally->pids += entry->pid_count;
			if (tally->seen)
				require(!tally->seen[number_of(
					(const struct socket_entry *)entry)]++);
		}
		tally->fullest = max_of(tally->fullest, tally->entries - before);
		tally->pages++;
		request.id = (uint32_t)next;
	} while (request.id);
}

static struct tally tally_of(uid_t user, enum control_op op, struct listing_filter filter)
{
	struct tally tally = { 0 };

	list(user, op, filter, &tally);
	return tally;
}

#define ALL ((struct listing_filter){ 0 })

TEST_WITH(a_full_table_comes_in_small_pages_with_each_socket_once, in_crowds, crowds_end)
{
	const uint32_t each = SANITIZED ? 10000 : 130000;
	struct tally all = { .seen = calloc(CROWDS, each) }, none;

	require(all.seen);
	add_sockets(0, 0, each);
	add_sockets(1, each, each);
	list(ROOT_USER, CONTROL_SOCKETS, ALL, &all);
	free(all.seen);
	assert_int_equal(all.entries, CROWDS * each);
	assert_in_range(all.fullest, 100, 1000);

	/*
	 * A search that finds nothing must also be cut into pages, so that no request takes long.
	 */
	none = tally_of(ROOT_USER, CONTROL_SOCKETS, (struct listing_filter){ .listeners_only = 1 });
	assert_int_equal(none.entries, 0);
	assert_true(none.pages >= CROWDS * each / 2000);
}

TEST_WITH(users_see_their_own_and_attached_processes_nothing, in_crowds, crowds_end)
{
	struct iovec page = { 0 };

	add_sockets(0, 0, 3);
	add_sockets(1, 3, 4);
	assert_int_equal(tally_of(ROOT_USER, CONTROL_PROGRAMS, ALL).entries, 2);
	assert_int_equal(tally_of(FIRST_USER, CONTROL_PROGRAMS, ALL).entries, 1);
	assert_int_equal(tally_of(FIRST_USER + 1, CONTROL_SOCKETS, ALL).entries, 4);
	assert_int_equal(tally_of(FIRST_USER + 2, CONTROL_SOCKETS, ALL).entries, 0);
	assert_int_equal(
		tally_of(ROOT_USER, CONTROL_SOCKETS, (struct listing_filter){ .port = htons(80) })
			.entries,
		3);
	assert_int_equal(listing_fill(&scene.host->stack, &(struct client){ .attached = crowds[0] },
				      &(struct control_message){ .op = CONTROL_SOCKETS }, &page),
			 -EPERM);
	assert_int_equal(
		listing_fill(&scene.host->stack,
			     &(struct client){ .server = &server, .user = ROOT_USER },
			     &(struct control_message){ .op = CONTROL_SOCKETS, .id = UINT32_MAX },
			     &page),
		0);
	assert_int_equal(page.iov_len, 0);
}

TEST_WITH(the_most_processes_that_can_hold_a_socket_are_all_listed, in_crowds, crowds_end)
{
	const uint32_t count = MAX_PROCESSES - 1;

	add_sockets(0, 0, 9);
	for (uint32_t slot = 1; slot <= count; slot++) {
		processes[slot].pid = slot == 1 ? getpid() : INT32_MAX - (pid_t)slot;
		require(id_take(&crowds[0]->processes, &processes[slot]) == slot);
		/* The first process holds all nine sockets, and the others the first five. */
		crowds[0]->program.arena->holders[slot].endpoints[0] = slot == 1 ? 0x3fe : 0x3e;
	}
	assert_int_equal(tally_of(ROOT_USER, CONTROL_PROGRAMS, ALL).pids, count);
	assert_int_equal(tally_of(ROOT_USER, CONTROL_SOCKETS, ALL).pids, 5 * count + 4);
	assert_int_equal(tally_of(ROOT_USER, CONTROL_SOCKETS,
				  (struct listing_filter){ .pid = processes[9].pid })
				 .entries,
			 5);
}

TEST_WITH(direct_connections_follow_the_programs_and_keep_to_their_users, in_crowds, crowds_end)
{
	static struct direct_user users[] = { { .id = FIRST_USER }, { .id = FIRST_USER + 1 } };
	static struct member members[] = { { .user = &users[0], .serial = 91, .pid = INT32_MAX },
					   { .user = &users[1], .serial = 92 } };
	static struct pair_end ends[3000];
	struct tally all = { .seen = calloc(1, 1 + ARRAY_SIZE(ends)) };

	broker.members.limit = broker.ends.limit = MAX_MEMBERS;
	require(all.seen && id_take(&broker.members, &members[0]) &&
		id_take(&broker.members, &members[1]));
	add_sockets(0, ARRAY_SIZE(ends), 1);
	for (uint32_t i = 0; i < ARRAY_SIZE(ends); i++) {
		ends[i].member = &members[i % 3 == 0];
		ends[i].proven.tuple =
			(struct tuple){ .remote = station_address(10), htons(1000 + i), htons(90) };
		require(id_take(&broker.ends, &ends[i]));
	}

	list(ROOT_USER, CONTROL_SOCKETS, ALL, &all);
	assert_int_equal(all.entries, 3001);
	assert_in_range(all.fullest, 10, 100);
	assert_int_equal(tally_of(FIRST_USER + 1, CONTROL_SOCKETS, ALL).entries, 1000);
	assert_int_equal(tally_of(FIRST_USER + 1, CONTROL_PROGRAMS, ALL).entries, 2);
	assert_int_equal(
		tally_of(ROOT_USER, CONTROL_SOCKETS, (struct listing_filter){ .pid = INT32_MAX })
			.entries,
		2000);
	free(all.seen);
	id_alloc_free(&broker.members);
	id_alloc_free(&broker.ends);
}
