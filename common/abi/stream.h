/*
 * One direction of a connection: a linked chain of chunks from the arena's chunk pools.
 *
 * Positions are TCP sequence numbers. The producer (the fast path for received bytes, the shim for
 * sent ones) owns the chunks, appends to the chain and publishes `written`. The consumer only
 * reads, keeps a cursor, and publishes `consumed`. Two rules keep the cursor valid without a lock:
 *
 *  - The cursor rests on the chunk that holds byte `consumed - 1`, so the producer frees a chunk
 *    only when `consumed` is beyond its end, not merely at it.
 *  - When consumed == written the producer may drop the whole chain. It publishes the next one
 *    through `first` and `epoch`, which the consumer reads only while there are bytes to read.
 *
 * So a request-reply connection keeps reusing the start of one small chunk, an idle one can be
 * left with none, and a busy one can chain megabytes.
 */
#ifndef ACCEL_STREAM_H
#define ACCEL_STREAM_H

#include "common/base/base.h"

#define SMALL_CHUNK (2 * KIB)
#define LARGE_CHUNK (64 * KIB)
#define SMALL_CHUNKS 65536u
#define LARGE_CHUNKS 8192u
/* Further large receive chunks, which are used only where a file is mapped (pool_file.h). */
#define PERSISTENT_CHUNKS 4096u
#define LENDABLE_CHUNKS (LARGE_CHUNKS + PERSISTENT_CHUNKS)

/*
 * Each direction has a range of chunk ids: small chunks, then large ones, then persistent ones. Id
 * 0 means none, and is not used. The send range comes last, and has no persistent chunks.
 */
#define POOL_CHUNKS (SMALL_CHUNKS + LENDABLE_CHUNKS)
#define POOL_BYTES (SMALL_CHUNKS * SMALL_CHUNK + LENDABLE_CHUNKS * LARGE_CHUNK)
#define FIRST_PERSISTENT (SMALL_CHUNKS + LARGE_CHUNKS)
#define RX_POOL 0u
#define TX_POOL POOL_CHUNKS

/* The most bytes that one stream may hold. */
#define STREAM_MAX (16 * MIB)

/*
 * One link of a chain. It says where its bytes lie, so a send chunk can refer to a receive chunk's
 * memory with no copy.
 */
struct chunk {
	_Atomic uint32_t offset; /* into chunk_store.bytes */
	_Atomic uint32_t start;	 /* the position of its first byte */
	_Atomic uint32_t size;
	_Atomic uint32_t next;
};

struct chunk_store {
	_Alignas(PAGE_BYTES) uint8_t bytes[2 * POOL_BYTES - PERSISTENT_CHUNKS * LARGE_CHUNK];
	struct chunk chunks[TX_POOL + FIRST_PERSISTENT];
};

/* What the producer publishes. */
struct stream {
	_Atomic uint32_t written;
	_Atomic uint32_t first;
	_Atomic uint32_t epoch;
};

static inline bool chunk_is_large(uint32_t id)
{
	return id % POOL_CHUNKS >= SMALL_CHUNKS;
}

static inline uint32_t chunk_capacity(uint32_t id)
{
	return chunk_is_large(id) ? LARGE_CHUNK : SMALL_CHUNK;
}

/* Where the memory that belongs to chunk @id lies. */
static inline uint32_t chunk_offset(uint32_t id)
{
	uint32_t pool = id / POOL_CHUNKS * POOL_BYTES, index = id % POOL_CHUNKS;

	if (index < SMALL_CHUNKS)
		return pool + index * SMALL_CHUNK;
	return pool + SMALL_CHUNKS * SMALL_CHUNK + (index - SMALL_CHUNKS) * LARGE_CHUNK;
}

/* Which of the large receive chunks holds the byte at @offset, or LENDABLE_CHUNKS if none does. */
static inline uint32_t lendable_chunk(uint64_t offset)
{
	return (uint32_t)min_of((offset - chunk_offset(RX_POOL + SMALL_CHUNKS)) / LARGE_CHUNK,
				(uint64_t)LENDABLE_CHUNKS);
}

/*
 * Makes chunk @id the empty end of a chain, from position @start. The release of `written`
 * publishes this.
 */
static inline void chunk_describe(struct chunk_store *store, uint32_t id, uint32_t start)
{
	struct chunk *chunk = &store->chunks[id];

	store_relaxed(&chunk->offset, chunk_offset(id));
	store_relaxed(&chunk->start, start);
	store_relaxed(&chunk->size, chunk_capacity(id));
	store_relaxed(&chunk->next, 0);
}

static inline void stream_restart(struct stream *stream, uint32_t first)
{
	store_relaxed(&stream->first, first);
	store_relaxed(&stream->epoch, load_relaxed(&stream->epoch) + 1);
}

/*
 * Moves *@cursor to the chunk that holds @position, a published byte. Returns that byte's address
 * and cuts *@length down to the chunk's end. The chain is not trusted: NULL means it is corrupt.
 */
static inline const uint8_t *stream_seek(struct chunk_store *store, uint32_t *cursor,
					 uint32_t position, uint32_t *length)
{
	uint32_t id = *cursor;

	for (uint32_t steps = 0; steps <= STREAM_MAX / SMALL_CHUNK; steps++) {
		uint32_t skip, size, offset;

		if (unlikely(!id || id >= ARRAY_SIZE(store->chunks)))
			break;
		skip = position - load_relaxed(&store->chunks[id].start);
		size = load_relaxed(&store->chunks[id].size);
		if (likely(skip < size)) {
			offset = load_relaxed(&store->chunks[id].offset);
			if (unlikely((uint64_t)offset + size > sizeof(store->bytes)))
				break;
			*cursor = id;
			*length = min_of(*length, size - skip);
			return store->bytes + offset + skip;
		}
		/*
		 * The chunk starts after @position, so the chain is corrupt. Allowing that would
		 * let a program make us walk the whole chain for each byte.
		 */
		if (unlikely(skip > INT32_MAX))
			break;
		id = load_relaxed(&store->chunks[id].next);
	}
	return NULL;
}

/* Copies published bytes out, moving *@cursor along. Returns false when the chain is corrupt. */
static inline bool stream_read(struct chunk_store *store, uint32_t *cursor, uint32_t position,
			       uint8_t *to, uint32_t length)
{
	while (length) {
		uint32_t part = length;
		const uint8_t *from = stream_seek(store, cursor, position, &part);

		if (unlikely(!from))
			return false;
		__builtin_memcpy(to, from, part);
		to += part;
		position += part;
		length -= part;
	}
	return true;
}

#endif
