/* The shim's send chain, when a writer is killed or overtaken at a chosen point of its call. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim/runtime/report.h"
#include "shim/socket/sendq.h"
#include "tests/unit/rig/test.h"

struct session session;
struct settings settings = { .stats_file = "" };
__typeof__(counters) counters;
_Atomic bool granule_is_mapped[GRANULES];

bool arena_grow_to(size_t granule UNUSED)
{
	return true;
}

void intake_add(struct intake *intake UNUSED, uint8_t *to UNUSED, const uint8_t *bytes UNUSED,
		size_t length UNUSED)
{
	fail();
}

void shared_lock_wake(struct shared_lock *lock UNUSED)
{
	fail();
}

/* Each byte of a stream equals the byte of this array at the same position. */
static uint8_t pattern[MIB];
static struct sock socks[2], *const writer = &socks[0], *const bystander = &socks[1];

static int setup(void **state UNUSED)
{
	uint64_t seed = 1;

	session.arena = sparse_alloc(sizeof(struct arena));
	for (size_t granule = 0; granule < GRANULES; granule++)
		granule_is_mapped[granule] = true;
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (uint8_t)random_next(&seed);
	for (uint32_t i = 0; i < ARRAY_SIZE(socks); i++) {
		socks[i].id = 1 + i;
		socks[i].endpoint = endpoint_at(1 + i);
		socks[i].endpoint->send_buffer = sizeof(pattern);
		note_locked(&sock_state(&socks[i])->lock, RANK_SOCKET);
	}
	bystander->endpoint->tx.written = bystander->endpoint->tx_consumed = sizeof(pattern) / 2;
	return 0;
}

static int teardown(void **state UNUSED)
{
	forget_held_locks();
	sparse_free(session.arena, sizeof(struct arena));
	return 0;
}

static void *trapped_page;
static void (*trap_action)(void);

static void on_trap(int number UNUSED)
{
	mprotect(trapped_page, (size_t)getpagesize(), PROT_READ | PROT_WRITE);
	trap_action();
}

/* Runs @action at the next access to the page of @address. */
static void trap(void *address, void (*action)(void))
{
	const struct sigaction once = { .sa_handler = on_trap, .sa_flags = SA_RESETHAND };

	trapped_page = (uint8_t *)address - (uintptr_t)address % (size_t)getpagesize();
	trap_action = action;
	require(!sigaction(SIGSEGV, &once, NULL));
	require(!mprotect(trapped_page, (size_t)getpagesize(), PROT_NONE));
}

static void append(struct sock *sock, const struct iovec *iov, size_t count)
{
	struct transfer from;

	require(!transfer_init(&from, iov, count));
	while (from.left)
		require(sendq_append(sock, &from) > 0);
}

static void send_pattern(struct sock *sock, size_t length)
{
	append(sock, &(struct iovec){ pattern + sock->endpoint->tx.written, length }, 1);
}

/* Reads what is not acknowledged, as the fast path would. */
static void assert_intact(struct sock *sock)
{
	static uint8_t seen[sizeof(pattern)];
	struct endpoint *endpoint = sock->endpoint;
	uint32_t cursor = endpoint->tx.first, start = endpoint->tx_consumed;
	uint32_t length = endpoint->tx.written - start;

	assert_true(stream_read(&session.arena->store, &cursor, start, seen, length));
	assert_true(!memcmp(seen, pattern + start, length));
}

static void assert_no_leak(void)
{
	sendq_discard(writer->endpoint);
	sendq_discard(bystander->endpoint);
	assert_int_equal(session.arena->send_pools[false].used, 0);
	assert_int_equal(session.arena->send_pools[true].used, 0);
	assert_int_equal(session.arena->loans.references[0], 0);
}

static sigjmp_buf after_death;

static void die(void)
{
	siglongjmp(after_death, 1);
}

/* The writer queues @first and @second, and is killed before it has published them. */
static void send_and_die(struct iovec first, struct iovec second)
{
	uint8_t *fatal = sparse_alloc(1);

	trap(fatal, die);
	if (!sigsetjmp(after_death, true)) {
		append(writer, (struct iovec[]){ first, second, { fatal, 1 } }, 3);
		fail();
	}
	sparse_free(fatal, 1);
}

TEST_WITH(a_stream_goes_on_after_a_writer_was_killed_in_a_new_chunk, setup, teardown)
{
	send_pattern(writer, LARGE_CHUNK / 2);
	send_pattern(bystander, LARGE_CHUNK);
	send_and_die((struct iovec){ pattern, LARGE_CHUNK }, (struct iovec){ 0 });
	send_pattern(writer, (size_t)2 * LARGE_CHUNK);
	assert_intact(bystander);
	assert_intact(writer);
	assert_no_leak();
}

TEST_WITH(a_stream_goes_on_after_a_writer_was_killed_behind_a_reference, setup, teardown)
{
	uint8_t *borrowed = session.arena->store.bytes + chunk_offset(RX_POOL + SMALL_CHUNKS);

	for (size_t copied = 0; copied <= 100; copied += 100) {
		send_pattern(writer, 100);
		send_and_die((struct iovec){ pattern, copied },
			     (struct iovec){ borrowed, LARGE_CHUNK });
		send_pattern(writer, 1000);
		assert_intact(writer);
		writer->endpoint->tx_consumed = writer->endpoint->tx.written;
	}
	assert_no_leak();
}

/* The last acknowledgement comes, and acceld finishes take_send_chain() if it still may. */
static void acknowledge_and_take_chain(void)
{
	struct endpoint *endpoint = writer->endpoint;
	uint32_t claim = CHAIN_ASKED;

	endpoint->tx_consumed = endpoint->tx.written;
	if (atomic_compare_exchange_strong(&endpoint->tx_claim, &claim, CHAIN_TAKEN))
		send_chunk_free(session.arena, endpoint->tx_head);
}

TEST_WITH(a_chain_is_not_taken_from_a_writer_that_has_found_bytes_in_it, setup, teardown)
{
	send_pattern(writer, 100);
	/*
	 * acceld has asked for the chain, and has seen the socket unlocked, just before this call.
	 */
	writer->endpoint->tx_claim = CHAIN_ASKED;
	/* The call reads its limit after the length of the queue. */
	trap(&session.arena->advice.buffer_cap, acknowledge_and_take_chain);
	send_pattern(writer, 100);
	assert_int_equal(writer->endpoint->tx_consumed, 100);
	send_pattern(bystander, 1000);
	assert_intact(writer);
	assert_no_leak();
}
