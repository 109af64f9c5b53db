#include "slowpath/control/listing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "slowpath/control/server.h"
#include "slowpath/control/statistics.h"
#include "slowpath/direct/pairs.h"

/* A page ends after this much work, full or not. A unit of work is about one cache miss. */
#define WORK_PER_PAGE 4096u
#define WORK_PER_SOCKET 4u
#define WORK_PER_NAME 64u
#define WORK_PER_DIRECT_END 64u

/* A cursor holds the next program's index in its high part, and the next endpoint in its low. */
#define CURSOR(index, endpoint) ((int)((index)*MAX_ENDPOINTS + (endpoint)))

/* After the programs come the broker's members, or the ends of its connections, by their index. */
#define FIRST_DIRECT_CURSOR ((uint32_t)CURSOR(MAX_PROGRAMS, 0))

_Static_assert((uint64_t)MAX_PROGRAMS *MAX_ENDPOINTS + MAX_MEMBERS < INT32_MAX,
	       "a cursor is a result");
_Static_assert(sizeof(struct program_entry) + MAX_PROCESSES * sizeof(int32_t) +
			       STAT_COUNT * sizeof(struct stat_record) <=
		       LISTING_PAGE_BYTES,
	       "any entry fits an empty page");

struct page {
	struct server *server;
	struct stack *stack;
	struct listing_filter filter;
	uint32_t used, work;
	uint64_t named; /* the number of the program whose name is cached in `name` */
	char name[PROCESS_NAME_BYTES];
	int32_t pids[MAX_PROCESSES];
	struct stat_record stats[STAT_COUNT]; /* of the program that is being added */
	uint8_t bytes[LISTING_PAGE_BYTES];
};

/*
 * Fills page->pids with the program's processes, or with those that hold @endpoint if that is not
 * 0. Returns how many.
 */
static uint32_t gather_pids(struct page *page, struct attached_program *attached, uint32_t endpoint)
{
	struct holder *holders = attached->program.arena->holders;
	uint32_t count = 0;

	for (uint32_t slot = 1; slot <= attached->processes.highest; slot++) {
		const struct client *process = id_owner(&attached->processes, slot);

		if (process && process->pid > 0 &&
		    (!endpoint ||
		     load_relaxed(&holders[slot].endpoints[endpoint / 64]) & bit_of(endpoint)))
			page->pids[count++] = process->pid;
	}
	page->work += attached->processes.highest;
	return count;
}

static bool has_wanted_pid(const struct page *page, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		if (page->pids[i] == page->filter.pid)
			return true;
	}
	return !page->filter.pid;
}

/*
 * Makes page->name that of program number @serial, whose first process is @pid or 0. Unlike
 * cmdline, comm never blocks the reader.
 */
static void read_name(struct page *page, uint64_t serial, pid_t pid)
{
	char path[32];
	ssize_t length;
	int fd;

	page->named = serial;
	page->work += WORK_PER_NAME;
	memset(page->name, 0, sizeof(page->name));
	snprintf(path, sizeof(path), "/proc/%d/comm", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return;
	length = read(fd, page->name, sizeof(page->name));
	close(fd);
	if (length > 0)
		page->name[length - 1] = '\0';
}

/* These two say whose @entry is, and fill page->name and page->pids for it. */

static void set_program(struct page *page, struct listing_entry *entry,
			struct attached_program *attached, uint32_t endpoint)
{
	entry->program = attached->program.serial;
	entry->user = attached->program.user;
	if (page->named != entry->program)
		read_name(page, entry->program, gather_pids(page, attached, 0) ? page->pids[0] : 0);
	entry->pid_count = gather_pids(page, attached, endpoint);
}

static void set_member(struct page *page, struct listing_entry *entry, const struct member *member)
{
	entry->program = member->serial;
	entry->user = member->user->id;
	if (page->named != entry->program)
		read_name(page, entry->program, member->pid);
	entry->pid_count = member->pid > 0;
	page->pids[0] = member->pid;
}

/*
 * Adds the entry, its process ids and the first @stat_count of page->stats, if the filter lets the
 * entry through. Returns false if it must go on the next page.
 */
static bool add_entry(struct page *page, struct listing_entry *entry, size_t size,
		      uint32_t stat_count)
{
	size_t stat_bytes = stat_count * sizeof(struct stat_record);
	uint8_t *to = page->bytes + page->used;

	if (!has_wanted_pid(page, entry->pid_count))
		return true;
	entry->size =
		(uint32_t)(size + (entry->pid_count + entry->pid_count % 2) * sizeof(int32_t) +
			   stat_bytes);
	if (entry->size > sizeof(page->bytes) - page->used)
		return false;
	memcpy(entry->name, page->name, sizeof(entry->name));
	/* Clear the padding too: the buffer may still hold another user's page. */
	memset(to, 0, entry->size);
	memcpy(to, entry, size);
	memcpy(to + size, page->pids, entry->pid_count * sizeof(int32_t));
	memcpy(to + entry->size - stat_bytes, page->stats, stat_bytes);
	page->used += entry->size;
	return true;
}

static bool add_with_stats(struct page *page, struct program_entry *entry,
			   const uint64_t values[STAT_COUNT])
{
	for (int id = 0; id < STAT_COUNT; id++) {
		if (values[id])
			page->stats[entry->stat_count++] = statistics_record(id, values[id]);
	}
	return add_entry(page, &entry->entry, sizeof(*entry), entry->stat_count);
}

static bool add_program(struct page *page, struct attached_program *attached)
{
	struct program_entry entry;
	uint64_t values[STAT_COUNT];

	memset(&entry, 0, sizeof(entry));
	program_read_stats(&attached->program, values);
	set_program(page, &entry.entry, attached, 0);
	return add_with_stats(page, &entry, values);
}

static bool add_member(struct page *page, const struct member *member)
{
	struct program_entry entry;
	uint64_t values[STAT_COUNT];

	memset(&entry, 0, sizeof(entry));
	memcpy(values, member->stats, sizeof(values));
	values[STAT_connections] = values[STAT_connections_direct];
	set_member(page, &entry.entry, member);
	return add_with_stats(page, &entry, values);
}

static bool is_wanted(const struct page *page, const struct tuple *tuple, bool is_listener)
{
	const struct listing_filter *filter = &page->filter;

	return (is_listener || !filter->listeners_only) &&
	       (!filter->port || filter->port == tuple->local_port ||
		filter->port == tuple->remote_port);
}

static bool add_socket(struct page *page, struct attached_program *attached, uint32_t endpoint)
{
	struct socket_entry entry;

	page->work += WORK_PER_SOCKET;
	if (!stack_describe(page->stack, &attached->program, endpoint, &entry) ||
	    !is_wanted(page, &entry.tuple, entry.state == LISTED_LISTENER))
		return true;
	set_program(page, &entry.entry, attached, endpoint);
	return add_entry(page, &entry.entry, sizeof(entry), 0);
}

static bool add_direct_end(struct page *page, const struct pair_end *end)
{
	struct socket_entry entry;

	if (!is_wanted(page, &end->proven.tuple, false))
		return true;
	page->work += WORK_PER_DIRECT_END;
	pair_describe_end(end, &entry);
	set_member(page, &entry.entry, end->member);
	return add_entry(page, &entry.entry, sizeof(entry), 0);
}

static bool may_see(uid_t asker, uid_t owner)
{
	return asker == ROOT_USER || asker == owner;
}

static int fill_direct(struct page *page, uid_t asker, bool sockets, uint32_t index)
{
	const struct broker *broker = page->server->broker;
	const struct id_alloc *ids = sockets ? &broker->ends : &broker->members;

	for (; index <= ids->highest; index++, page->work++) {
		const struct pair_end *end = sockets ? id_owner(ids, index) : NULL;
		const struct member *member = end ? end->member : id_owner(ids, index);

		if (page->work >= WORK_PER_PAGE ||
		    (member && may_see(asker, member->user->id) &&
		     !(end ? add_direct_end(page, end) : add_member(page, member))))
			return (int)(FIRST_DIRECT_CURSOR + index);
	}
	return 0;
}

static int fill(struct page *page, uid_t asker, bool sockets, uint32_t cursor)
{
	uint32_t endpoint = cursor % MAX_ENDPOINTS;

	for (uint32_t index = cursor / MAX_ENDPOINTS; index < MAX_PROGRAMS; index++, endpoint = 0) {
		struct attached_program *attached = registry_find(page->server, index);

		if (!attached || !may_see(asker, attached->program.user))
			continue;
		if (!sockets && (page->work >= WORK_PER_PAGE || !add_program(page, attached)))
			return CURSOR(index, 0);
		for (; sockets && endpoint <= attached->program.endpoints.highest; endpoint++) {
			if (page->work >= WORK_PER_PAGE || !add_socket(page, attached, endpoint))
				return CURSOR(index, endpoint);
		}
	}
	return fill_direct(page, asker, sockets,
			   max_of(cursor, FIRST_DIRECT_CURSOR) - FIRST_DIRECT_CURSOR);
}

int listing_fill(struct stack *stack, const struct client *asker,
		 const struct control_message *request, struct iovec *filled)
{
	static struct page page;
	int next;

	/*
	 * client->user is the user who connected. An attached process may have called setuid since.
	 */
	if (asker->attached)
		return -EPERM;
	page.server = asker->server;
	page.stack = stack;
	page.filter = request->filter;
	page.used = page.work = 0;
	page.named = 0;
	next = fill(&page, asker->user, request->op == CONTROL_SOCKETS, request->id);
	*filled = (struct iovec){ page.bytes, page.used };
	return next;
}
