/* A queue of Ethernet frames from one daemon to the other: one producer, one consumer. */
#ifndef ACCEL_RING_H
#define ACCEL_RING_H

#include <string.h>

#include "common/wire.h"

#define RING_SLOTS 2048u

struct ring_slot {
	_Alignas(CACHE_LINE) uint32_t length;
	uint8_t frame[FRAME_MAX];
};

struct ring {
	_Alignas(CACHE_LINE) _Atomic uint32_t head;
	_Alignas(CACHE_LINE) _Atomic uint32_t tail;
	struct ring_slot slots[RING_SLOTS];
};

/* The slot to fill next, or NULL when the ring is full. */
static inline struct ring_slot *ring_reserve(struct ring *ring)
{
	uint32_t tail = load_relaxed(&ring->tail);

	/* Pairs with the release in ring_pop(). */
	if (tail - load_acquire(&ring->head) >= RING_SLOTS)
		return NULL;
	return &ring->slots[tail % RING_SLOTS];
}

static inline void ring_commit(struct ring *ring)
{
	/* Publishes the slot. Pairs with the acquire in ring_peek(). */
	store_release(&ring->tail, load_relaxed(&ring->tail) + 1);
}

static inline bool ring_push(struct ring *ring, const void *frame, uint32_t length)
{
	struct ring_slot *slot = ring_reserve(ring);

	if (!slot || length > FRAME_MAX)
		return false;
	slot->length = length;
	memcpy(slot->frame, frame, length);
	ring_commit(ring);
	return true;
}

/* The oldest slot, or NULL when the ring is empty. */
static inline struct ring_slot *ring_peek(struct ring *ring)
{
	uint32_t head = load_relaxed(&ring->head);

	return head == load_acquire(&ring->tail) ? NULL : &ring->slots[head % RING_SLOTS];
}

static inline void ring_pop(struct ring *ring)
{
	store_release(&ring->head, load_relaxed(&ring->head) + 1);
}

#endif
