#include "shim/ring/ring.h"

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

/* Points @span at the bytes of @writer's ring from @start to @end, less the first @skip of them. */
static enum ring_result locate_unread(struct ring_pair pair, uint32_t writer, uint64_t start,
				      uint64_t end, uint64_t skip, struct ring_span *span)
{
	if (end - start > DIRECT_RING_BYTES)
		return RING_CORRUPT;
	skip = min_of(skip, end - start);
	locate(pair, writer, start + skip, (uint32_t)(end - start - skip), span);
	return RING_OK;
}

void ring_take_lease(struct ring_pair pair, uint64_t until)
{
	store_relaxed(&ring_ours(pair)->polls_until, until);
}

bool ring_extend_lease(struct ring_pair pair, uint64_t until)
{
	uint64_t before = load_relaxed(&ring_ours(pair)->polls_until);

	if (!before || sleep_in_lease(before))
		return false;
	/* If this fails, another thread has just extended or ended the lease. */
	atomic_compare_exchange_strong(&ring_ours(pair)->polls_until, &before, until);
	return true;
}

void ring_end_lease(struct ring_pair pair)
{
	/* The caller then loads `written`, which ring_commit() stores before it loads this. */
	atomic_store(&ring_ours(pair)->polls_until, 0);
}

bool ring_name_sleep(struct ring_pair pair, uint32_t name)
{
	uint64_t before = load_relaxed(&ring_ours(pair)->polls_until);

	/* This orders as ring_end_lease() does. */
	return before && !sleep_in_lease(before) &&
	       atomic_compare_exchange_strong(&ring_ours(pair)->polls_until, &before,
					      DIRECT_ASLEEP | name);
}

void ring_end_sleep(struct ring_pair pair, uint32_t name, uint64_t until)
{
	uint64_t asleep = DIRECT_ASLEEP | name;

	atomic_compare_exchange_strong(&ring_ours(pair)->polls_until, &asleep, until);
}

/* Whether a reader with @lease will look at the ring without being woken again. */
static bool reader_will_look(struct ring_pair pair, uint64_t lease)
{
	return lease && (!sleep_in_lease(lease) || sleep_in_lease(lease) == pair.woken);
}

enum ring_result ring_peek(struct ring_pair pair, uint64_t kernel_read, bool kernel_ended,
			   struct ring_span *span)
{
	uint64_t found = atomic_load(&ring_ours(pair)->consumed);
	/* Pairs with the store in ring_commit(), which publishes the bytes and `origin`. */
	uint64_t written = atomic_load(&ring_theirs(pair)->written);
	/* Loaded last, so that it counts all that came before those bytes. */
	uint64_t kernel_bytes = load_acquire(&ring_theirs(pair)->kernel_bytes);
	bool flushing = found & DIRECT_FLUSHING;

	*span = (struct ring_span){ .found = found };
	if (kernel_read < kernel_bytes || (flushing && !kernel_ended))
		return RING_USE_KERNEL;
	if (likely(locate_unread(pair, !pair.side, found & ~DIRECT_FLUSHING, written,
				 flushing ? kernel_read - kernel_bytes : 0, span) == RING_OK))
		return RING_OK;
	/* The writer may have flushed and refilled the ring between our loads. */
	return atomic_load(&ring_ours(pair)->consumed) == found ? RING_CORRUPT : RING_USE_KERNEL;
}

bool ring_has_next_bytes(struct ring_pair pair, uint64_t kernel_read)
{
	uint64_t found = atomic_load(&ring_ours(pair)->consumed);
	uint64_t unread = atomic_load(&ring_theirs(pair)->written) - (found & ~DIRECT_FLUSHING);
	uint64_t kernel_bytes;

	if (!unread)
		return false;
	kernel_bytes = load_acquire(&ring_theirs(pair)->kernel_bytes);
	if (kernel_read < kernel_bytes)
		return false;
	/*
	 * A flush wakes the reader, which may read all its bytes before the writer has finished it.
	 * If it is finished between our loads, `kernel_bytes` no longer tells where it began.
	 */
	return !(found & DIRECT_FLUSHING) || (unread > kernel_read - kernel_bytes &&
					      atomic_load(&ring_ours(pair)->consumed) == found);
}

enum ring_result ring_consume(struct ring_pair pair, const struct ring_span *span, uint32_t length)
{
	uint64_t found = span->found;

	/* This gives the room back, so it follows the copy. Only the writer races with it. */
	return atomic_compare_exchange_strong(&ring_ours(pair)->consumed, &found, found + length)
		       ? RING_OK
		       : RING_USE_KERNEL;
}

uint64_t ring_end_of_flush(struct ring_pair pair, uint64_t kernel_read)
{
	/* In this order a flush that ends meanwhile makes the sum too low, and never too high. */
	uint64_t kernel_bytes = atomic_load(&ring_theirs(pair)->kernel_bytes);
	uint64_t consumed = atomic_load(&ring_ours(pair)->consumed) & ~DIRECT_FLUSHING;
	uint64_t unread = atomic_load(&ring_theirs(pair)->written) - consumed;

	return unread && kernel_bytes + unread > kernel_read ? kernel_bytes + unread : 0;
}

void ring_ask_for_flush(struct ring_pair pair)
{
	atomic_fetch_or(&ring_ours(pair)->flags, DIRECT_WANTS_FLUSH);
}

void ring_leave(struct ring_pair pair)
{
	ring_end_lease(pair);
	atomic_fetch_or(&ring_ours(pair)->flags, DIRECT_LEAVING);
}

void ring_count_kernel_bytes(struct ring_pair pair, uint64_t kernel_written)
{
	store_release(&ring_ours(pair)->kernel_bytes, kernel_written);
	if (unlikely(!(load_relaxed(&ring_ours(pair)->flags) & DIRECT_COUNTS)))
		atomic_fetch_or(&ring_ours(pair)->flags, DIRECT_COUNTS);
}

enum ring_result ring_reserve(struct ring_pair pair, uint32_t capacity, uint64_t now,
			      struct ring_span *span)
{
	/* Pairs with the atomic step in ring_consume(): the reader has finished with that room. */
	uint64_t consumed = atomic_load(&ring_theirs(pair)->consumed);
	uint64_t written = load_relaxed(&ring_ours(pair)->written), unread = written - consumed;
	uint64_t lease = load_relaxed(&ring_theirs(pair)->polls_until);

	*span = (struct ring_span){ .found = written };
	if (unlikely(unread > DIRECT_RING_BYTES))
		return RING_CORRUPT;
	if (!reader_will_look(pair, lease) || (!unread && lease < now) || ring_must_leave(pair))
		return RING_USE_KERNEL;
	/* A reader uses `origin` only while there are unread bytes. */
	if (!unread)
		store_relaxed(&ring_ours(pair)->origin, written);
	capacity = clamp(capacity, (uint32_t)unread, DIRECT_RING_BYTES);
	locate(pair, pair.side, written, capacity - (uint32_t)unread, span);
	return RING_OK;
}

enum ring_result ring_commit(struct ring_pair pair, const struct ring_span *span, uint32_t length)
{
	/* Either a reader that ends its lease sees these bytes, or we see that it has. */
	atomic_store(&ring_ours(pair)->written, span->found + length);
	return reader_will_look(pair, atomic_load(&ring_theirs(pair)->polls_until)) &&
			       !ring_must_leave(pair)
		       ? RING_OK
		       : RING_USE_KERNEL;
}

bool ring_withdraw(struct ring_pair pair, const struct ring_span *span, uint32_t length)
{
	uint64_t start = span->found;

	/*
	 * The writer skips its own bytes. If it moved `written` back instead, a reader that had
	 * copied them could still consume them. This fails if the reader has taken some of them, or
	 * has earlier bytes left. Either way it looks at the ring again before it leaves.
	 */
	return atomic_compare_exchange_strong(&ring_theirs(pair)->consumed, &start, start + length);
}

bool ring_take_flush_request(struct ring_pair pair)
{
	if (!(load_relaxed(&ring_theirs(pair)->flags) & DIRECT_WANTS_FLUSH))
		return false;
	atomic_fetch_and(&ring_theirs(pair)->flags, ~DIRECT_WANTS_FLUSH);
	return true;
}

enum ring_result ring_flush(struct ring_pair pair, uint32_t sent, struct ring_span *span)
{
	uint64_t consumed;

	/*
	 * If its result were used, this would be a compare-and-swap loop on x86-64, which the other
	 * side could keep going. The position is fixed once the bit is set, so a load will do.
	 */
	atomic_fetch_or(&ring_theirs(pair)->consumed, DIRECT_FLUSHING);
	consumed = atomic_load(&ring_theirs(pair)->consumed) & ~DIRECT_FLUSHING;
	*span = (struct ring_span){ 0 };
	return locate_unread(pair, pair.side, consumed, load_relaxed(&ring_ours(pair)->written),
			     sent, span);
}

void ring_finish_flush(struct ring_pair pair, uint64_t kernel_written)
{
	/*
	 * In this order. While the flush lasts, the reader takes what it has read beyond
	 * `kernel_bytes` for the part of the ring that it has had already.
	 */
	atomic_store(&ring_theirs(pair)->consumed, load_relaxed(&ring_ours(pair)->written));
	ring_count_kernel_bytes(pair, kernel_written);
}
