#include "slowpath/control/listing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "slowpath/control/statistics.h"

/* A page ends after this much work, full or not. A unit of work is about one cache miss. */
#define WORK_PER_PAGE 4096u
#define WORK_PER_SOCKET 4u
#define WORK_PER_NAME 64u

/* A cursor holds the next program's index in its high part, and the next endpoint in its low. */
#define CURSOR(index, endpoint) ((int)((index)*MAX_ENDPOINTS + (endpoint)))

_Static_assert((uint64_t)MAX_PROGRAMS *MAX_ENDPOINTS < INT32_MAX, "a cursor is a result");
_Static_assert(sizeof(struct program_entry) + MAX_PROCESSES * sizeof(int32_t) +
			       STAT_COUNT * sizeof(struct stat_record) <=
		       LISTING_PAGE_BYTES,
	       "any entry fits an empty page");

struct page {
	struct server *server;
	struct stack *stack;
	struct listing_filter filter;
	uint32_t used, work;
	struct attached_program *named; /* the program whose name is cached in `name` */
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

/* Reads the name of the program's first process. Unlike cmdline, comm never blocks the reader. */
static void read_name(struct page *page, struct attached_program *attached)
{
	char path[32];
	ssize_t length;
	int fd;

	page->named = attached;
	page->work += WORK_PER_NAME;
	memset(page->name, 0, sizeof(page->name));
	if (!gather_pids(page, attached, 0))
		return;
	snprintf(path, sizeof(path), "/proc/%d/comm", page->pids[0]);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return;
	length = read(fd, page->name, sizeof(page->name));
	close(fd);
	if (length > 0)
		page->name[length - 1] = '\0';
}

/*
 * Adds the entry, its process ids and the first @stat_count of page->stats, if the filter lets the
 * entry through. Returns false if it must go on the next page.
 */
static bool add_entry(struct page *page, struct attached_program *attached, uint32_t endpoint,
		      struct listing_entry *entry, size_t size, uint32_t stat_count)
{
	size_t stat_bytes = stat_count * sizeof(struct stat_record);
	uint8_t *to = page->bytes + page->used;

	if (page->named != attached)
		read_name(page, attached);
	entry->pid_count = gather_pids(page, attached, endpoint);
	if (!has_wanted_pid(page, entry->pid_count))
		return true;
	entry->size =
		(uint32_t)(size + (entry->pid_count + entry->pid_count % 2) * sizeof(int32_t) +
			   stat_bytes);
	if (entry->size > sizeof(page->bytes) - page->used)
		return false;
	entry->program = attached->program.serial;
	entry->user = attached->program.user;
	memcpy(entry->name, page->name, sizeof(entry->name));
	/* Clear the padding too: the buffer may still hold another user's page. */
	memset(to, 0, entry->size);
	memcpy(to, entry, size);
	memcpy(to + size, page->pids, entry->pid_count * sizeof(int32_t));
	memcpy(to + entry->size - stat_bytes, page->stats, stat_bytes);
	page->used += entry->size;
	return true;
}

static bool add_program(struct page *page, struct attached_program *attached)
{
	struct program_entry entry;
	uint64_t values[STAT_COUNT];

	memset(&entry, 0, sizeof(entry));
	program_read_stats(&attached->program, values);
	for (int id = 0; id < STAT_COUNT; id++) {
		if (values[id])
			page->stats[entry.stat_count++] = statistics_record(id, values[id]);
	}
	return add_entry(page, attached, 0, &entry.entry, sizeof(entry), entry.stat_count);
}

static bool add_socket(struct page *page, struct attached_program *attached, uint32_t endpoint)
{
	const struct listing_filter *filter = &page->filter;
	struct socket_entry entry;

	page->work += WORK_PER_SOCKET;
	if (!stack_describe(page->stack, &attached->program, endpoint, &entry) ||
	    (filter->listeners_only && entry.state != LISTED_LISTENER) ||
	    (filter->port && filter->port != entry.tuple.local_port &&
	     filter->port != entry.tuple.remote_port))
		return true;
	return add_entry(page, attached, endpoint, &entry.entry, sizeof(entry), 0);
}

static int fill(struct page *page, uid_t asker, bool sockets, uint32_t cursor)
{
	uint32_t endpoint = cursor % MAX_ENDPOINTS;

	for (uint32_t index = cursor / MAX_ENDPOINTS; index < MAX_PROGRAMS; index++, endpoint = 0) {
		struct attached_program *attached = registry_find(page->server, index);

		if (!attached || (asker != ROOT_USER && asker != attached->program.user))
			continue;
		if (!sockets && (page->work >= WORK_PER_PAGE || !add_program(page, attached)))
			return CURSOR(index, 0);
		for (; sockets && endpoint <= attached->program.endpoints.highest; endpoint++) {
			if (page->work >= WORK_PER_PAGE || !add_socket(page, attached, endpoint))
				return CURSOR(index, endpoint);
		}
	}
	return 0;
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
	page.named = NULL;
	next = fill(&page, asker->user, request->op == CONTROL_SOCKETS, request->id);
	*filled = (struct iovec){ page.bytes, page.used };
	return next;
}
