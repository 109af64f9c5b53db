#include "slowpath/control/listing.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "slowpath/control/statistics.h"

/* A page ends after this much work, full or not. A unit is about one miss of the cache. */
#define WORK_PER_PAGE 4096u
#define WORK_PER_SOCKET 4u
#define WORK_PER_NAME 64u

/* A cursor is the next program's index, and below that the next of its endpoints. */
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
	struct registration *named; /* whose `name` this is */
	char name[PROCESS_NAME_BYTES];
	int32_t pids[MAX_PROCESSES];
	struct stat_record stats[STAT_COUNT]; /* of the program that is being added */
	uint8_t bytes[LISTING_PAGE_BYTES];
};

/* The program's processes, or those that hold @endpoint if it is not 0. Returns how many. */
static uint32_t gather_pids(struct page *page, struct registration *registration, uint32_t endpoint)
{
	struct holder *holders = registration->program.arena->holders;
	uint32_t count = 0;

	for (uint32_t slot = 1; slot <= registration->processes.highest; slot++) {
		const struct client *process = id_owner(&registration->processes, slot);

		if (process && process->pid > 0 &&
		    (!endpoint ||
		     load_relaxed(&holders[slot].endpoints[endpoint / 64]) & bit_of(endpoint)))
			page->pids[count++] = process->pid;
	}
	page->work += registration->processes.highest;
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

/* That of its first process. Unlike cmdline, this file never waits for the process. */
static void read_name(struct page *page, struct registration *registration)
{
	char path[32];
	ssize_t length;
	int fd;

	page->named = registration;
	page->work += WORK_PER_NAME;
	memset(page->name, 0, sizeof(page->name));
	if (!gather_pids(page, registration, 0))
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
static bool add_entry(struct page *page, struct registration *registration, uint32_t endpoint,
		      struct listing_entry *entry, size_t size, uint32_t stat_count)
{
	size_t stat_bytes = stat_count * sizeof(struct stat_record);
	uint8_t *to = page->bytes + page->used;

	if (page->named != registration)
		read_name(page, registration);
	entry->pid_count = gather_pids(page, registration, endpoint);
	if (!has_wanted_pid(page, entry->pid_count))
		return true;
	entry->size =
		(uint32_t)(size + (entry->pid_count + entry->pid_count % 2) * sizeof(int32_t) +
			   stat_bytes);
	if (entry->size > sizeof(page->bytes) - page->used)
		return false;
	entry->program = registration->program.serial;
	entry->user = registration->program.user;
	memcpy(entry->name, page->name, sizeof(entry->name));
	/* The last page may have been another user's. */
	memset(to, 0, entry->size);
	memcpy(to, entry, size);
	memcpy(to + size, page->pids, entry->pid_count * sizeof(int32_t));
	memcpy(to + entry->size - stat_bytes, page->stats, stat_bytes);
	page->used += entry->size;
	return true;
}

static bool add_program(struct page *page, struct registration *registration)
{
	struct program_entry entry;
	uint64_t values[STAT_COUNT];

	memset(&entry, 0, sizeof(entry));
	program_read_stats(&registration->program, values);
	for (int id = 0; id < STAT_COUNT; id++) {
		if (values[id])
			page->stats[entry.stat_count++] = statistics_record(id, values[id]);
	}
	return add_entry(page, registration, 0, &entry.entry, sizeof(entry), entry.stat_count);
}

static bool add_socket(struct page *page, struct registration *registration, uint32_t endpoint)
{
	const struct listing_filter *filter = &page->filter;
	struct socket_entry entry;

	page->work += WORK_PER_SOCKET;
	if (!stack_describe(page->stack, &registration->program, endpoint, &entry) ||
	    (filter->listeners_only && entry.state != LISTED_LISTENER) ||
	    (filter->port && filter->port != entry.tuple.local_port &&
	     filter->port != entry.tuple.remote_port))
		return true;
	return add_entry(page, registration, endpoint, &entry.entry, sizeof(entry), 0);
}

static int fill(struct page *page, uid_t asker, bool sockets, uint32_t cursor)
{
	uint32_t endpoint = cursor % MAX_ENDPOINTS;

	for (uint32_t index = cursor / MAX_ENDPOINTS; index < MAX_PROGRAMS; index++, endpoint = 0) {
		struct registration *registration = registry_find(page->server, index);

		if (!registration || (asker != ROOT_USER && asker != registration->program.user))
			continue;
		if (!sockets && (page->work >= WORK_PER_PAGE || !add_program(page, registration)))
			return CURSOR(index, 0);
		for (; sockets && endpoint <= registration->program.endpoints.highest; endpoint++) {
			if (page->work >= WORK_PER_PAGE ||
			    !add_socket(page, registration, endpoint))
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

	/* The user is whoever made the connection, and an attached one outlives setuid. */
	if (asker->registration)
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
