/* A whole listing (common/abi/listing.h), fetched before any of it is printed. */
#ifndef ACCEL_CTL_LISTING_H
#define ACCEL_CTL_LISTING_H

#include "ctl/ask.h"
#include "ctl/text.h"

struct listing {
	uint8_t *bytes;
	size_t size;
};

/* @op is CONTROL_PROGRAMS or CONTROL_SOCKETS. Logs a failure. Either way, free listing->bytes. */
bool listing_fetch(struct daemon_link *link, enum control_op op, struct listing_filter filter,
		   struct listing *listing);

/* listing_fetch(), on a connection of its own. */
bool listing_ask(const char *path, enum control_op op, struct listing_filter filter,
		 struct listing *listing);

/* acceld's statistics and its list of programs, taken together. */
struct sample {
	uint64_t time;
	union reply daemon; /* the reply to CONTROL_STATS */
	struct listing programs;
};

/* Logs a failure. Either way, free sample->programs.bytes. */
bool sample_take(struct daemon_link *link, struct sample *sample);

/* @type is struct program_entry or struct socket_entry. */
#define listing_for_each(type, item, listing)                                    \
	for (const type *item = (const type *)(listing)->bytes;                  \
	     item && (const uint8_t *)item < (listing)->bytes + (listing)->size; \
	     item = (const type *)((const uint8_t *)item + item->entry.size))

#define pids_of(item) ((const int32_t *)((item) + 1))

static inline struct stat_list stats_of_program(const struct program_entry *program)
{
	const struct stat_record *end =
		(const struct stat_record *)((const uint8_t *)program + program->entry.size);

	return (struct stat_list){ end - program->stat_count, end };
}

/* Writes the JSON members that name the program, processes and user of an entry. */
void listing_write_owner(struct writer *out, const struct listing_entry *entry,
			 const int32_t *pids);

#endif
