/*
 * A queue of Ethernet frames from one thread to another: one producer, one consumer. A frame of up
 * to FRAME_MAX bytes takes one slot, and a longer one several in a row.
 */
#ifndef ACCEL_RING_H
#define ACCEL_RING_H

#include <string.h>

#include "common/wire/wire.h"

#define RING_SLOTS 2048u
#define RING_SLOT_BYTES (FRAME_MAX + CACHE_LINE)
/* A coalesced frame fits, unless it is of BIG TCP. */
#define RING_FRAME_MAX (ETHERNET_BYTES + UINT16_MAX)

struct ring_slot {
	uint32_t length;
	uint16_t program; /* in an outgoing frame: the program it is sent for, or 0 */
	uint8_t interface;
	uint8_t checksum; /* an enum checksum_state; set only in the rings between cores */
	uint8_t frame[];
};

#define RING_SLOTS_FOR(length) \
	(((uint32_t)sizeof(struct ring_slot) + (length) + RING_SLOT_BYTES - 1) / RING_SLOT_BYTES)

struct ring {
	_Alignas(CACHE_LINE) _Atomic uint32_t head;
	_Alignas(CACHE_LINE) _Atomic uint32_t tail;
	/* A frame that begins in the last slots runs past them instead of wrapping. */
	_Alignas(CACHE_LINE)
		uint8_t bytes[(RING_SLOTS + RING_SLOTS_FOR(RING_FRAME_MAX)) * RING_SLOT_BYTES];
};

static inline struct ring_slot *ring_slot_at(struct ring *ring, uint32_t position)
{
	return (struct ring_slot *)&ring->bytes[(size_t)(position % RING_SLOTS) * RING_SLOT_BYTES];
}

/* How many slots are full. Either side may call it. The acquires pair with the releases below. */
static inline uint32_t ring_count(struct ring *ring)
{
	return load_acquire(&ring->tail) - load_acquire(&ring->head);
}

/* The @nth slot to fill, which ring_count() has shown to be free. */
static inline struct ring_slot *ring_free_slot(struct ring *ring, uint32_t nth)
{
	return ring_slot_at(ring, load_relaxed(&ring->tail) + nth);
}

/* The slot to fill next with a frame of at most @length bytes, or NULL if there is no room. */
static inline struct ring_slot *ring_reserve(struct ring *ring, uint32_t length)
{
	if (length > RING_FRAME_MAX || ring_count(ring) > RING_SLOTS - RING_SLOTS_FOR(length))
		return NULL;
	return ring_free_slot(ring, 0);
}

static inline void ring_commit_many(struct ring *ring, uint32_t slots)
{
	store_release(&ring->tail, load_relaxed(&ring->tail) + slots);
}

/* Copies a frame that has come, or is to leave, by @interface. */
static inline bool ring_push_on(struct ring *ring, uint32_t interface, const void *frame,
				uint32_t length)
{
	struct ring_slot *slot = ring_reserve(ring, length);

	if (!slot)
		return false;
	*slot = (struct ring_slot){ .length = length, .interface = (uint8_t)interface };
	memcpy(slot->frame, frame, length);
	ring_commit_many(ring, RING_SLOTS_FOR(length));
	return true;
}

/* For a frame whose interface is the only one, or does not matter. */
static inline bool ring_push(struct ring *ring, const void *frame, uint32_t length)
{
	return ring_push_on(ring, 0, frame, length);
}

/* The @nth oldest slot, which ring_count() has shown to be full, and in which a frame begins. */
static inline struct ring_slot *ring_full_slot(struct ring *ring, uint32_t nth)
{
	return ring_slot_at(ring, load_relaxed(&ring->head) + nth);
}

/* The oldest frame, or NULL when the ring is empty. */
static inline struct ring_slot *ring_peek(struct ring *ring)
{
	return ring_count(ring) ? ring_full_slot(ring, 0) : NULL;
}

static inline void ring_pop_many(struct ring *ring, uint32_t slots)
{
	store_release(&ring->head, load_relaxed(&ring->head) + slots);
}

/* Frees the oldest frame. A wrong length cannot take the head past the tail. */
static inline void ring_pop(struct ring *ring)
{
	uint32_t length = min_of(ring_full_slot(ring, 0)->length, RING_FRAME_MAX);

	ring_pop_many(ring, min_of(RING_SLOTS_FOR(length), ring_count(ring)));
}

#endif
