/* A fast path that dies in the middle of a step, at its first access to a chosen page. */
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/unit/rig/scene.h"

static sigjmp_buf death;

static void die(int signal UNUSED)
{
	siglongjmp(death, 1);
}

/*
 * Runs the host, with @frame unless that is NULL, and kills the fast path when it accesses the page
 * of @address in a way that the protection @allowed forbids. Then restarts it.
 */
static void crash_at(void *address, int allowed, const struct frame *frame)
{
	const size_t size = (size_t)getpagesize();
	void *const page = (char *)address - (uintptr_t)address % size;
	struct sigaction before;

	require(!sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = die }, &before));
	require(!mprotect(page, size, allowed));
	if (!sigsetjmp(death, true)) {
		if (frame)
			host_receive(scene.host, &(struct rx_frame){ frame->bytes, frame->length },
				     1);
		host_run(scene.host);
		fail_msg("the fast path has not touched the page");
	}
	require(!mprotect(page, size, PROT_READ | PROT_WRITE));
	require(!sigaction(SIGSEGV, &before, NULL));
	forget_held_locks();
	host_restart_fast_path(scene.host);
}

static void crash_before_publishing(struct step step)
{
	static struct frame frame;

	peer_build(&scene.peer, step, &frame);
	crash_at(scene.sock->endpoint, PROT_READ, &frame);
}

TEST_IN(established, bytes_that_will_be_acknowledged_can_be_read)
{
	SEND(ACK, 1, 1, 10);
	crash_before_publishing((struct step){ ACK, 11, 1, 10 });
	EXPECT_AFTER(2 * ACK_TICK, ACK, 1, 21);
	assert_int_equal(sock_read(scene.sock, MIB), 20);
}

TEST_IN(established, the_writer_gets_back_what_was_acknowledged)
{
	uint32_t grants = scene.sock->endpoint->space_grants;

	sock_write(scene.sock, 10);
	EXPECT(ACK, 1, 1, 10);
	crash_before_publishing((struct step){ ACK, 1, 11 });
	assert_int_equal(sock_unacked(scene.sock), 0);
	assert_int_not_equal(scene.sock->endpoint->space_grants, grants);
}

TEST_IN(established, the_reader_learns_of_the_peers_fin)
{
	crash_before_publishing((struct step){ FIN_ACK, 1, 1 });
	EXPECT(ACK, 1, 2);
	assert_true(sock_has(scene.sock, STATUS_PEER_FIN));
}

TEST_IN(fin_wait_1, the_program_learns_that_its_fin_was_acknowledged)
{
	crash_before_publishing((struct step){ ACK, 1, 2 });
	assert_true(sock_has(scene.sock, STATUS_FIN_ACKED));
}

TEST_IN(established, a_segment_that_was_half_built_from_two_chunks_is_built_again)
{
	struct chunk_store *store = &scene.app->program.arena->store;

	sock_write(scene.sock, 3 * MSS);
	crash_at(store->bytes + chunk_offset(scene.sock->tx_tail), PROT_NONE, NULL);
	EXPECT_SEGMENTS(1, 1, 3);
}
