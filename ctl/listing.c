#include "ctl/listing.h"

#include <stdlib.h>

#include "common/base/log.h"
#include "ctl/names.h"

/* Whether @entry, and all that belongs to it, is well formed and lies within @room bytes. */
static bool entry_is_valid(const struct listing_entry *entry, size_t room, enum control_op op)
{
	const struct program_entry *program = (const struct program_entry *)entry;
	bool has_stats = op == CONTROL_PROGRAMS;
	size_t needed = has_stats ? sizeof(*program) : sizeof(struct socket_entry);

	if (room < needed)
		return false;
	needed += (size_t)entry->pid_count * sizeof(int32_t);
	if (has_stats)
		needed += (size_t)program->stat_count * sizeof(struct stat_record);
	return entry->size >= needed && entry->size <= room && entry->size % 8 == 0 &&
	       !entry->name[sizeof(entry->name) - 1] &&
	       (!has_stats || stat_list_is_valid(stats_of_program(program)));
}

static bool append_page(const struct daemon_link *link, const union reply *reply,
			struct listing *listing)
{
	size_t size = reply->message.length;
	const struct listing_entry *entry;
	uint8_t *grown;

	for (size_t at = 0; at < size; at += entry->size) {
		entry = (const struct listing_entry *)(reply->list + at);
		if (!entry_is_valid(entry, size - at, reply->message.op))
			return fail("acceld at %s broke off its listing; look at its log",
				    link->path);
	}
	grown = realloc(listing->bytes, listing->size + size);
	if (!grown)
		return fail("out of memory; ask for less, with --pid or --port");
	memcpy(grown + listing->size, reply->list, size);
	*listing = (struct listing){ grown, listing->size + size };
	return true;
}

bool listing_fetch(struct daemon_link *link, enum control_op op, struct listing_filter filter,
		   struct listing *listing)
{
	struct control_message request = { .op = op, .filter = filter };
	union reply reply;

	*listing = (struct listing){ NULL };
	do {
		if (!ask_on(link, request, &reply, NULL))
			return false;
		if (reply.message.result)
			return fail("acceld refuses the listing: %s; look at its log",
				    strerror(-reply.message.result));
		if (reply.message.length && !append_page(link, &reply, listing))
			return false;
		request.id = reply.message.id;
	} while (request.id);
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
	sample->programs = (struct listing){ NULL };
	if (!ask_stats(link, &sample->daemon))
		return false;
	sample->time = clock_now();
	return listing_fetch(link, CONTROL_PROGRAMS, (struct listing_filter){ 0 },
			     &sample->programs);
}
