#include "ctl/listing.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "ctl/names.h"

static bool page_is_sound(const uint8_t *page, size_t size, size_t entry_size)
{
	while (size) {
		const struct listing_entry *entry = (const struct listing_entry *)page;

		if (size < entry_size || entry->size > size || entry->size % 8 ||
		    entry->size < entry_size + (size_t)entry->pid_count * sizeof(int32_t) ||
		    entry->name[sizeof(entry->name) - 1])
			return false;
		page += entry->size;
		size -= entry->size;
	}
	return true;
}

static bool receive_page(struct daemon_link *link, enum control_op op, size_t size,
			 struct listing *listing)
{
	uint8_t *grown = realloc(listing->bytes, listing->size + size);

	if (!grown)
		return fail("out of memory; ask for less, with --pid or --port");
	listing->bytes = grown;
	if (message_receive(link->fd, grown + listing->size, size, NULL, 0) != (ssize_t)size ||
	    !page_is_sound(grown + listing->size, size,
			   op == CONTROL_SOCKETS ? sizeof(struct socket_entry)
						 : sizeof(struct program_entry)))
		return fail("acceld at %s broke off its listing; look at its log", link->path);
	listing->size += size;
	return true;
}

bool listing_fetch(struct daemon_link *link, enum control_op op, struct listing_filter filter,
		   struct listing *listing)
{
	uint32_t cursor = 0;

	*listing = (struct listing){ NULL };
	do {
		struct control_message message = { .op = op,
						   .id = cursor,
						   .listing.filter = filter };

		if (!ask_on(link, &message, NULL, NULL))
			return false;
		if (message.result)
			return fail("acceld refuses the listing: %s; look at its log",
				    strerror(-message.result));
		if (message.listing.bytes &&
		    !receive_page(link, op, message.listing.bytes, listing))
			return false;
		cursor = message.id;
	} while (cursor);
	return true;
}

bool listing_ask(const char *path, enum control_op op, struct listing_filter filter,
		 struct listing *listing)
{
	struct daemon_link link;
	bool whole;

	*listing = (struct listing){ NULL };
	whole = ask_open(&link, path) && listing_fetch(&link, op, filter, listing);
	ask_close(&link);
	return whole;
}

void listing_write_owner(struct writer *out, const struct listing_entry *entry, const int32_t *pids)
{
	write_number(out, "program", (int64_t)entry->program);
	write_name(out, "name", entry->name);
	write_pids(out, "pids", pids, entry->pid_count);
	write_number(out, "uid", entry->user);
	write_name(out, "user", name_of_user(entry->user));
}

bool sample_take(struct daemon_link *link, struct sample *sample)
{
	*sample = (struct sample){ .daemon.op = CONTROL_STATS };
	if (!ask_on(link, &sample->daemon, NULL, NULL))
		return false;
	sample->time = clock_now();
	return listing_fetch(link, CONTROL_PROGRAMS, (struct listing_filter){ 0 },
			     &sample->programs);
}
