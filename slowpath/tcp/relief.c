/*
 * Keeps a program's receive pools from running out. Connections whose bytes the program does not
 * read could otherwise take every chunk, and the segments of all others would be dropped. So those
 * with the most unread bytes go to the kernel, which has no such limit for one program.
 */
#include "slowpath/tcp/conn.h"

/*
 * To choose a connection, this many chunks are sampled. Of their owners, the one with the most
 * unread bytes goes.
 */
#define SAMPLES 16u
/* A prime, so that the samples are spread over all of a pool. */
#define SAMPLE_STRIDE 2731u

static uint32_t unread_bytes(const struct conn *conn)
{
	return conn->flow->rcv_nxt - load_relaxed(&owner_endpoint(&conn->owner)->rx_consumed);
}

static struct conn *fullest_owner(struct stack *stack, struct program *program, bool large)
{
	struct conn *fullest = NULL;

	for (uint32_t sample = 0; sample < SAMPLES; sample++) {
		uint32_t index =
			(program->trimming.relief_hand += SAMPLE_STRIDE) % size_of_class(large);
		struct conn *conn =
			id_owner(&stack->flows,
				 program->rx_allocator->chunks[first_of_class(large) + index].flow);

		if (!conn || conn->owner.program != program)
			continue;
		trim_receive_chunks(conn);
		if (conn->flow->rx_head && !conn->handed_back && !conn->closed &&
		    (!fullest || unread_bytes(conn) > unread_bytes(fullest)))
			fullest = conn;
	}
	return fullest;
}

bool relieve_receive_pools(struct stack *stack, struct program *program)
{
	bool large = rx_allocator_is_nearly_full(program->rx_allocator, true);
	struct conn *conn;
	uint32_t endpoint;

	if (!large && !rx_allocator_is_nearly_full(program->rx_allocator, false))
		return false;
	conn = fullest_owner(stack, program, large);
	if (!conn)
		return false;
	if (!rx_allocator_is_nearly_full(program->rx_allocator, large))
		return true;
	endpoint = conn->owner.endpoint;
	if (conn_hand_back(stack, conn, REASON_resources))
		return false;
	conn = conn_of_endpoint(program, endpoint);
	if (conn)
		trim_receive_chunks(conn);
	return true;
}
