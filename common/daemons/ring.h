/* A queue of Ethernet frames from one thread to another: one producer, one consumer. */
#ifndef ACCEL_RING_H
#define ACCEL_RING_H

#include <string.h>

#include "common/wire/wire.h"

#define RING_SLOTS 2048u

struct ring_slot {
	_Alignas(CACHE_LINE) uint16_t length;
	uint16_t program; /* in an outgoing frame: the program it is sent for, or 0 */
	uint8_t frame[FRAME_MAX];
	enum checksum_state checksum; /* set only in the rings between cores */
};

struct ring {
	_Alignas(CACHE_LINE) _Atomic uint32_t head;
	_Alignas(CACHE_LINE) _Atomic uint32_t tail;
	struct ring_slot slots[RING_SLOTS];
};

/* How many slots are full. Either side may call it. The acquires pair with the releases below. */
static inline uint32_t ring_count(struct ring *ring)
{
	return load_acquire(&ring->tail) - load_acquire(&ring->head);
}

/* The @nth slot to fill, which ring_count() has shown to be free. */
static inline struct ring_slot *ring_free_slot(struct ring *ring, uint32_t nth)
{
	return &ring->slots[(load_relaxed(&ring->tail) + nth) % RING_SLOTS];
}

/* The slot to fill next, or NULL when the ring is full. */
static inline struct ring_slot *ring_reserve(struct ring *ring)
{
	return ring_count(ring) < RING_SLOTS ? ring_free_slot(ring, 0) : NULL;
}

static inline void ring_commit_many(struct ring *ring, uint32_t count)
{
	store_release(&ring->tail, load_relaxed(&ring->tail) + count);
}

static inline void ring_commit(struct ring *ring)
{
	ring_commit_many(ring, 1);
}

static inline bool ring_push(struct ring *ring, const void *frame, uint32_t length)
{
	struct ring_slot *slot = ring_reserve(ring);

	if (!slot || length > FRAME_MAX)
		return false;
	slot->length = (uint16_t)length;
	slot->program = 0;
	memcpy(slot->frame, frame, length);
	ring_commit(ring);
	return true;
}

/* The @nth oldest slot, which ring_count() has shown to be full. */
static inline struct ring_slot *ring_full_slot(struct ring *ring, uint32_t nth)
{
	return &ring->slots[(load_relaxed(&ring->head) + nth) % RING_SLOTS];
}

/* The oldest slot, or NULL when the ring is empty. */
static inline struct ring_slot *ring_peek(struct ring *ring)
{
	return ring_count(ring) ? ring_full_slot(ring, 0) : NULL;
}

static inline void ring_pop_many(struct ring *ring, uint32_t count)
{
	store_release(&ring->head, load_relaxed(&ring->head) + count);
}

static inline void ring_pop(struct ring *ring)
{
	ring_pop_many(ring, 1);
}

#endif
