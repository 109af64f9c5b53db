/*
 * The stored format of the write log, a write-ahead log for appends to files (docs/persistence.md).
 * Every later release must recover what this one leaves, so a change here needs a new WLOG_VERSION
 * and a reader for the old one.
 */
#ifndef ACCEL_WLOG_FORMAT_H
#define ACCEL_WLOG_FORMAT_H

#include "common/base/base.h"

#define WLOG_MAGIC "ACCELLOG"
#define WLOG_VERSION 1u

#define WLOG_FILES 32u
#define WLOG_PIECES 64u		/* the most pieces in one record */
#define WLOG_RECENT_BYTES 4096u /* a file's last bytes, whose checksum shows it unchanged */

#define WLOG_PADDING UINT16_MAX /* as a record's file: skip to the start of the ring */
#define WLOG_INLINE UINT64_MAX	/* as a piece's offset: its bytes are in the record */

/* The header is written once, before the log is renamed to its final name. */
struct wlog_header {
	char magic[8];
	uint32_t version, unused;
	uint64_t ring_bytes;
	uint64_t seed; /* seeds all other checksums, so that no payload can pass for a record */
	uint64_t checksum;
};

/*
 * Identifies a file across reboots. Device numbers change at a boot and inode numbers are reused,
 * so it has the birth time and a checksum of the file handle too. 0 means unknown.
 */
struct wlog_identity {
	uint64_t inode, birth, handle;
};

struct wlog_name {
	struct wlog_identity identity;
	char path[PAGE_BYTES - sizeof(struct wlog_identity)]; /* empty if it has been deleted */
};

/* What a checkpoint says about one logged file. */
struct wlog_entry {
	/* The file is synced up to this size; its records continue from here. */
	uint64_t size;
	uint64_t recent; /* the checksum of the file's last bytes before `size` */
	uint64_t name_checksum;
	uint32_t name; /* which of the file's two slots in wlog_image.names is current */
	uint32_t used; /* if 0, the file has left the log and its records are ignored */
};

/*
 * A place in the log. Positions only grow. The offset in the ring is the position modulo its size.
 */
struct wlog_cursor {
	uint64_t position;
	uint64_t skip; /* bytes of that record's payload that lie before the place */
};

struct wlog_checkpoint {
	uint64_t sequence;
	struct wlog_cursor tail; /* everything before it is synced in the files */
	struct wlog_entry files[WLOG_FILES];
	uint64_t checksum;
};

struct wlog_piece {
	uint64_t offset;
	uint32_t length, unused;
};

/*
 * One append to a file. Each piece of the payload is either a reference into the pool file, or
 * inline. The inline bytes follow the last piece.
 */
struct wlog_record {
	uint64_t checksum; /* of the fields below, up to the last piece */
	uint64_t position;
	uint64_t payload_checksum;
	uint32_t size;	 /* the record's size in the ring, in whole cache lines */
	uint32_t length; /* of the payload */
	uint16_t file, count;
	uint32_t unused;
	struct wlog_piece pieces[];
};

/* The whole log file. */
struct wlog_image {
	struct wlog_header header;
	/*
	 * Each checkpoint is written to both copies, one after the other, so that one is always
	 * whole.
	 */
	struct {
		_Alignas(PAGE_BYTES) struct wlog_checkpoint checkpoint;
	} copies[2];
	struct wlog_name names[WLOG_FILES][2];
	uint8_t ring[];
};

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");
_Static_assert(sizeof(struct wlog_header) == 40 && sizeof(struct wlog_checkpoint) == 1056 &&
		       sizeof(struct wlog_record) == 40 && sizeof(struct wlog_piece) == 16 &&
		       offsetof(struct wlog_image, ring) == 67 * PAGE_BYTES,
	       "a change needs a new WLOG_VERSION");

/* checksum.c: XXH3 of 64 bits. */
uint64_t wlog_checksum(const void *bytes, size_t length, uint64_t seed);

/* The same checksum, over bytes that come in parts. */
struct wlog_sum {
	_Alignas(CACHE_LINE) uint8_t state[9 * CACHE_LINE];
};

void wlog_sum_begin(struct wlog_sum *sum, uint64_t seed);
void wlog_sum_add(struct wlog_sum *sum, const void *bytes, size_t length);
uint64_t wlog_sum_end(const struct wlog_sum *sum);

static inline uint64_t wlog_header_checksum(const struct wlog_header *header)
{
	return wlog_checksum(header, offsetof(struct wlog_header, checksum), 0);
}

static inline uint64_t wlog_checkpoint_checksum(const struct wlog_checkpoint *state, uint64_t seed)
{
	return wlog_checksum(state, offsetof(struct wlog_checkpoint, checksum), seed);
}

static inline size_t wlog_head_bytes(size_t pieces)
{
	return sizeof(struct wlog_record) + pieces * sizeof(struct wlog_piece);
}

static inline uint64_t wlog_record_checksum(const struct wlog_record *record, uint64_t seed)
{
	return wlog_checksum(&record->position,
			     wlog_head_bytes(record->count) - sizeof(record->checksum), seed);
}

/* What is needed to read records: the mappings of the log and of the pool file. */
struct wlog_view {
	struct wlog_image *image;
	uint64_t ring_bytes, seed;
	const uint8_t *pool;
};

static inline struct wlog_record *wlog_record_at(const struct wlog_view *view, uint64_t position)
{
	return (struct wlog_record *)(view->image->ring + position % view->ring_bytes);
}

/* Steps through the payload of one record. */
struct wlog_payload {
	const struct wlog_piece *next, *end;
	const uint8_t *pool, *inline_bytes;
	uint64_t skip;
	const uint8_t *bytes;
	size_t length;
};

static inline struct wlog_payload wlog_payload_of(const struct wlog_view *view,
						  const struct wlog_record *record, uint64_t skip)
{
	const struct wlog_piece *end = record->pieces + record->count;

	return (struct wlog_payload){ record->pieces, end, view->pool, (const uint8_t *)end, skip };
}

/* Sets `bytes` and `length` to the next piece of the payload. Returns false at the end. */
static inline bool wlog_payload_next(struct wlog_payload *payload)
{
	while (payload->next != payload->end) {
		struct wlog_piece piece = *payload->next++;
		bool is_inline = piece.offset == WLOG_INLINE;
		uint64_t skip = min_of(payload->skip, (uint64_t)piece.length);

		payload->bytes =
			(is_inline ? payload->inline_bytes : payload->pool + piece.offset) + skip;
		payload->length = piece.length - skip;
		payload->inline_bytes += is_inline ? piece.length : 0;
		payload->skip -= skip;
		if (payload->length)
			return true;
	}
	return false;
}

#endif
