#include "shim/ring/ring.h"

static struct direct_side *ours(struct ring_pair pair)
{
	return &pair.memory->sides[pair.side];
}

static struct direct_side *theirs(struct ring_pair pair)
{
	return &pair.memory->sides[!pair.side];
}

/* Points @span at @length bytes from @position on, in the ring that side @writer writes. */
static void locate(struct ring_pair pair, uint32_t writer, uint64_t position, uint32_t length,
		   struct ring_span *span)
{
	uint8_t *bytes = pair.memory->bytes[writer];
	uint32_t offset =
		(position - load_relaxed(&pair.memory->sides[writer].origin)) % DIRECT_RING_BYTES;
	uint32_t first = min_of(length, DIRECT_RING_BYTES - offset);

	span->parts[0] = (struct iovec){ bytes + offset, first };
	span->parts[1] = (struct iovec){ bytes, length - first };
	span->length = length;
}

/*
 * Points @span at the bytes of @writer's ring that lie beyond @consumed, without the first @resent
 * of them.
 */
static enum ring_result locate_unread(struct ring_pair pair, uint32_t writer, uint64_t consumed,
				      uint64_t resent, struct ring_span *span)
{
	/* Pairs with the store in ring_commit(), which publishes the bytes and `origin`. */
	uint64_t unread = atomic_load(&pair.memory->sides[writer].written) - consumed;

	if (unread > DIRECT_RING_BYTES)
		return RING_CORRUPT;
	/* The writer's later bytes follow the resent ones, so @resent can exceed them all. */
	resent = min_of(resent, unread);
	locate(pair, writer, consumed + resent, (uint32_t)(unread - resent), span);
	return RING_OK;
}

void ring_invite(struct ring_pair pair)
{
	atomic_fetch_or(&ours(pair)->flags, DIRECT_INVITES);
}

enum ring_result ring_peek(struct ring_pair pair, uint64_t kernel_read, bool kernel_ended,
			   struct ring_span *span)
{
	uint64_t start;

	*span = (struct ring_span){ 0 };
	/* Pairs with the atomic step in ring_start(), which publishes `kernel_bytes`. */
	if (!(atomic_load(&theirs(pair)->flags) & DIRECT_STARTED))
		return RING_USE_KERNEL;
	start = load_relaxed(&theirs(pair)->kernel_bytes);
	span->found = atomic_load(&ours(pair)->consumed);
	if (kernel_read < start || (span->found & DIRECT_ENDED && !kernel_ended))
		return RING_USE_KERNEL;
	/* The writer ends the ring before it sends the kernel another byte. */
	if (kernel_read > start && !(span->found & DIRECT_ENDED))
		return RING_CORRUPT;
	return locate_unread(pair, !pair.side, span->found & ~DIRECT_ENDED, kernel_read - start,
			     span);
}

enum ring_result ring_consume(struct ring_pair pair, const struct ring_span *span, uint32_t length)
{
	uint64_t found = span->found;

	/* This gives the room back, so it follows the copy. It races only with ring_end(). */
	if (atomic_compare_exchange_strong(&ours(pair)->consumed, &found, found + length))
		return RING_OK;
	return found == (span->found | DIRECT_ENDED) ? RING_USE_KERNEL : RING_CORRUPT;
}

bool ring_peer_wants_space(struct ring_pair pair)
{
	/* We have stored `consumed`, and the writer loads that after it has set the flag. */
	return atomic_load(&theirs(pair)->flags) & DIRECT_WANTS_SPACE;
}

void ring_leave(struct ring_pair pair)
{
	/* ring_has_unread() then loads `written`, which ring_commit() stores before it looks. */
	atomic_fetch_or(&ours(pair)->flags, DIRECT_LEAVING);
}

bool ring_has_unread(struct ring_pair pair, uint64_t kernel_read)
{
	uint64_t consumed = atomic_load(&ours(pair)->consumed) & ~DIRECT_ENDED;
	uint64_t unread = atomic_load(&theirs(pair)->written) - consumed;
	/* The writer stores this before its first commit, so it is valid if `unread` is not 0. */
	uint64_t start = load_relaxed(&theirs(pair)->kernel_bytes);

	return unread > kernel_read - min_of(kernel_read, start);
}

bool ring_must_end(struct ring_pair pair)
{
	return atomic_load(&theirs(pair)->flags) & DIRECT_LEAVING ||
	       (atomic_load(&ours(pair)->consumed) | atomic_load(&theirs(pair)->consumed)) &
		       DIRECT_ENDED;
}

bool ring_start(struct ring_pair pair, uint64_t kernel_written)
{
	if (!(atomic_load(&theirs(pair)->flags) & DIRECT_INVITES) || ring_must_end(pair))
		return false;
	store_relaxed(&ours(pair)->kernel_bytes, kernel_written);
	atomic_fetch_or(&ours(pair)->flags, DIRECT_STARTED);
	return true;
}

enum ring_result ring_reserve(struct ring_pair pair, uint32_t capacity, struct ring_span *span)
{
	/* Pairs with the atomic step in ring_consume(): the reader has finished with that room. */
	uint64_t consumed = atomic_load(&theirs(pair)->consumed) & ~DIRECT_ENDED;
	uint64_t written = load_relaxed(&ours(pair)->written), unread = written - consumed;

	*span = (struct ring_span){ .found = written };
	if (ring_must_end(pair))
		return RING_USE_KERNEL;
	if (unread > DIRECT_RING_BYTES)
		return RING_CORRUPT;
	/* A reader uses `origin` only while there are unread bytes. */
	if (!unread)
		store_relaxed(&ours(pair)->origin, written);
	capacity = clamp(capacity, (uint32_t)unread, DIRECT_RING_BYTES);
	locate(pair, pair.side, written, capacity - (uint32_t)unread, span);
	return RING_OK;
}

enum ring_result ring_commit(struct ring_pair pair, const struct ring_span *span, uint32_t length)
{
	/* Either a leaving reader sees these bytes, or we see its flag. See ring_leave(). */
	atomic_store(&ours(pair)->written, span->found + length);
	return ring_must_end(pair) ? RING_USE_KERNEL : RING_OK;
}

void ring_want_space(struct ring_pair pair, bool on)
{
	if (on)
		atomic_fetch_or(&ours(pair)->flags, DIRECT_WANTS_SPACE);
	else
		atomic_fetch_and(&ours(pair)->flags, ~DIRECT_WANTS_SPACE);
}

enum ring_result ring_end(struct ring_pair pair, uint64_t kernel_written, struct ring_span *span)
{
	uint64_t start = load_relaxed(&ours(pair)->kernel_bytes), consumed;

	/*
	 * If its result were used, this would be a compare-and-swap loop on x86-64, which the other
	 * side could keep going. The position is fixed once the bit is set, so a load will do.
	 */
	atomic_fetch_or(&theirs(pair)->consumed, DIRECT_ENDED);
	consumed = atomic_load(&theirs(pair)->consumed) & ~DIRECT_ENDED;
	*span = (struct ring_span){ 0 };
	if (kernel_written < start)
		return RING_CORRUPT;
	return locate_unread(pair, pair.side, consumed, kernel_written - start, span);
}

bool ring_peer_died_unread(struct ring_pair pair)
{
	uint64_t consumed = atomic_load(&theirs(pair)->consumed);

	/*
	 * A side that closes or shuts down has ended its own ring first. If we have ended ours, its
	 * unread bytes go to the kernel, which sends the reset itself.
	 */
	if ((atomic_load(&ours(pair)->consumed) | consumed) & DIRECT_ENDED)
		return false;
	return load_relaxed(&ours(pair)->written) != consumed;
}
