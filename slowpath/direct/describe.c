/* Direct connections as the listings show them. */
#include "slowpath/direct/pairs.h"
#include "slowpath/util/sockets.h"

/* How many bytes lie in the ring that @writer writes, or 0 if the positions are impossible. */
static uint32_t bytes_in_ring(const struct direct_side *writer, const struct direct_side *reader)
{
	uint64_t consumed = load_acquire(&reader->consumed) & ~DIRECT_FLUSHING;
	uint64_t unread = load_acquire(&writer->written) - consumed;

	return unread <= DIRECT_RING_BYTES ? (uint32_t)unread : 0;
}

void pair_describe_end(const struct pair_end *end, struct socket_entry *entry)
{
	const struct pair *pair = end->pair;
	size_t side = (size_t)(end - pair->ends);

	/* Clear the padding too, since the entry goes to another process. */
	memset(entry, 0, sizeof(*entry));
	entry->tuple = end->proven.tuple;
	entry->state = KERNEL_STATE_CLOSE;
	entry->local = true;
	diag_describe(&pair->broker->netdev->netns->diag, end->proven.cookie, entry);
	entry->receive_queue += bytes_in_ring(&pair->sides[!side], &pair->sides[side]);
	entry->bytes_received = end->received;
	entry->bytes_acked = end->sent;
}
