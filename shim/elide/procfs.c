#include "shim/elide/procfs.h"

#include <fcntl.h>
#include <string.h>

#include "shim/elide/elide.h"
#include "shim/runtime/call.h"
#include "shim/runtime/libc.h"

typedef bool line_fn(const char *line, void *context);

/* Calls @take for each line until it returns false. A line longer than a page is cut short. */
static int read_lines(const char *path, line_fn *take, void *context)
{
	static char text[PAGE_BYTES + 1] SPARSE;
	long fd = sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC), got = fd;
	bool wanted = fd >= 0, skipping = false;
	size_t kept = 0;

	while (wanted && (got = sys(SYS_read, fd, text + kept, PAGE_BYTES - kept)) > 0) {
		char *line = text, *end = text + kept + got, *stop;

		*end = '\0';
		for (; wanted && (stop = memchr(line, '\n', (size_t)(end - line)));
		     line = stop + 1) {
			*stop = '\0';
			wanted = skipping || take(line, context);
			skipping = false;
		}
		kept = (size_t)(end - line);
		if (kept == PAGE_BYTES) {
			wanted = skipping || take(line, context);
			skipping = true;
			kept = 0;
		}
		plain_move(text, line, kept);
	}
	if (fd >= 0)
		sys(SYS_close, fd);
	return (int)min_of(got, 0);
}

/* strtoul() would use the locale, which the fault thread lacks. */
static uintptr_t take_number(const char **text, unsigned base)
{
	static const char digits[] = "0123456789abcdef";
	uintptr_t number = 0;

	*text += strspn(*text, " \t-");
	for (const char *digit; (digit = memchr(digits, **text, base)); (*text)++)
		number = number * base + (uintptr_t)(digit - digits);
	return number;
}

static bool starts_with(const char *text, const char *start)
{
	return !strncmp(text, start, strlen(start));
}

struct walk {
	bool (*callback)(const struct mapping *mapping, void *context);
	void *context;
};

static const char *skip_fields(const char *text, unsigned count)
{
	while (count--) {
		text += strspn(text, " ");
		text += strcspn(text, " ");
	}
	return text;
}

static bool take_mapping(const char *line, void *context)
{
	static const char no_file[] = "p 00000000 00:00 0 ";
	struct walk *walk = context;
	struct mapping mapping = { .start = take_number(&line, 16) };
	const char *inode;

	mapping.end = take_number(&line, 16);
	inode = skip_fields(line, 3);
	mapping.inode = take_number(&inode, 10);
	mapping.read_write = starts_with(line, " rw-");
	mapping.io_ring = starts_with(line, " rw-s") && strstr(line, " anon_inode:[io_uring]");
	if (strlen(line) > strlen(" rw-") && starts_with(line + strlen(" rw-"), no_file)) {
		line += strlen(" rw-") + strlen(no_file);
		line += strspn(line, " ");
		mapping.anonymous =
			!*line || starts_with(line, "[heap]") || starts_with(line, "[anon:");
	}
	return walk->callback(&mapping, walk->context);
}

/* /proc/self is empty once the first thread has ended. */
int procfs_mappings(bool (*callback)(const struct mapping *mapping, void *context), void *context)
{
	/* The fault thread's last step runs while the thread that stops it has the layout lock. */
	assert_holds(self.is_helper ? RANK_ELIDE_INDEX : RANK_ELIDE_LAYOUT);
	return read_lines("/proc/thread-self/maps", take_mapping,
			  &(struct walk){ callback, context });
}

struct search {
	const char *label;
	long value;
};

static bool take_status(const char *line, void *context)
{
	struct search *search = context;

	if (!starts_with(line, search->label))
		return true;
	line += strlen(search->label);
	search->value = (long)take_number(&line, 10);
	return false;
}

/* Fills an array of searches, whose labels must be in the order of the file. */
static bool take_statuses(const char *line, void *context)
{
	struct search **next = context;

	*next += !take_status(line, *next);
	return (*next)->label;
}

int procfs_memory_use(struct memory_use *use)
{
	struct search all[] = { { "VmSize:" }, { "VmPin:" }, { "VmData:" }, { NULL } }, *next = all;
	int error = read_lines("/proc/thread-self/status", take_statuses, &next);

	assert_holds(RANK_ELIDE_LAYOUT);
	*use = (struct memory_use){ all[1].value, all[0].value - all[2].value };
	return error ?: next->label ? -ENODATA : 0;
}

static int read_pagemap(uintptr_t start, size_t pages, uint8_t *resident)
{
	static uint64_t entries[PAGE_BYTES / sizeof(uint64_t)] SPARSE;
	long fd = sys(SYS_openat, AT_FDCWD, "/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	long got = fd;

	for (size_t done = 0; fd >= 0 && done < pages;) {
		got = sys(SYS_pread64, fd, entries,
			  min_of(pages - done, ARRAY_SIZE(entries)) * sizeof(*entries),
			  (start / PAGE_BYTES + done) * sizeof(*entries));
		if (got <= 0)
			break;
		/* Present, or swapped out. */
		for (size_t i = 0; i < (size_t)got / sizeof(*entries); i++)
			resident[done++] = !!(entries[i] >> 62);
	}
	if (fd >= 0)
		sys(SYS_close, fd);
	return got > 0 ? 0 : -EIO;
}

/*
 * Under a seccomp filter this reads pagemap, since systemd's usual filter kills for mincore(). One
 * check is enough, because a filter that is installed later ends elision.
 */
int procfs_resident(uintptr_t start, size_t pages, uint8_t *resident)
{
	static long filtered = -1;

	if (filtered < 0)
		filtered = procfs_status("Seccomp:");
	return filtered ? read_pagemap(start, pages, resident)
			: (int)sys(SYS_mincore, start, pages * PAGE_BYTES, resident);
}

long procfs_status(const char *label)
{
	struct search search = { label, -ENODATA };

	assert_holds(RANK_ELIDE_LAYOUT);
	return read_lines("/proc/thread-self/status", take_status, &search) ?: search.value;
}
