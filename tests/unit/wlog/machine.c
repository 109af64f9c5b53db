#include "tests/unit/wlog/machine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/base/message.h"
#include "wlog/files.h"

#define POOL_BYTES_ ((size_t)SLOTS * SLOT_BYTES)
#define MEMORY_BYTES (IMAGE_BYTES + POOL_BYTES_)
#define LINES (MEMORY_BYTES / CACHE_LINE)
/* With no more unflushed lines than this, every subset is tried. */
#define EXHAUSTIVE_LINES 4u
#define RANDOM_SUBSETS 3u
#define SECTOR 512u

struct machine machine;

/*
 * Three copies of the log followed by the pool file: as the CPU sees them, as last flushed, and as
 * the medium has them.
 */
static _Alignas(PAGE_BYTES) uint8_t cached[MEMORY_BYTES], flushed[MEMORY_BYTES],
	durable[MEMORY_BYTES];
static bool awaits_fence[LINES];

/* The log and pool file that recovery is given. It unlinks them, so each has a second link. */
static uint8_t *left_image, *left_pool;
static char folder[40];
static int folder_fd;
static bool cutting, inside;
static uint64_t dice;

static bool takes_effect(const void *address, const char *kind)
{
	size_t at = 0;

	machine_cut_power();
	while (at < machine.site_count && machine.sites[at].address != address)
		at++;
	require(at < ARRAY_SIZE(machine.sites));
	machine.sites[at] = (struct site){ address, kind };
	machine.site_count = max_of(machine.site_count, at + 1);
	return address != machine.skipped;
}

static void flush_lines(const void *bytes, size_t length)
{
	size_t start = (size_t)((const uint8_t *)bytes - cached);

	require(start + length <= MEMORY_BYTES);
	for (size_t line = start / CACHE_LINE; line * CACHE_LINE < start + length; line++) {
		memcpy(flushed + line * CACHE_LINE, cached + line * CACHE_LINE, CACHE_LINE);
		awaits_fence[line] = true;
	}
}

static uint8_t *left_line(size_t line)
{
	size_t at = line * CACHE_LINE;

	return at < IMAGE_BYTES ? left_image + at : left_pool + (at - IMAGE_BYTES);
}

static void fence(void)
{
	for (size_t line = 0; line < LINES; line++) {
		if (!awaits_fence[line])
			continue;
		memcpy(durable + line * CACHE_LINE, flushed + line * CACHE_LINE, CACHE_LINE);
		memcpy(left_line(line), flushed + line * CACHE_LINE, CACHE_LINE);
		awaits_fence[line] = false;
	}
}

#define CALLER __builtin_return_address(0)

static void *model_copy(void *to, const void *from, size_t length)
{
	memcpy(to, from, length);
	if (takes_effect(CALLER, "copy"))
		flush_lines(to, length);
	return to;
}

static void model_flush(const void *bytes, size_t length)
{
	if (takes_effect(CALLER, "flush"))
		flush_lines(bytes, length);
}

static void model_drain(void)
{
	if (takes_effect(CALLER, "fence"))
		fence();
}

/* A real msync() writes whole pages, but no caller may count on more than it has asked for. */
static int model_msync(const void *bytes, size_t length)
{
	if (takes_effect(CALLER, "msync")) {
		flush_lines(bytes, length);
		fence();
	}
	return 0;
}

static size_t size_of(const struct data_file *file)
{
	return (size_t)lseek(file->fd, 0, SEEK_END);
}

static void zero(const struct data_file *file, size_t from, size_t to)
{
	static const uint8_t zeros[LONGEST_FILE];

	require(pwrite(file->fd, zeros, to - from, (off_t)from) == (ssize_t)(to - from));
}

static long model_sync(struct data_file *file, const void *caller)
{
	int error = machine.failing_sync;

	if (!takes_effect(caller, "sync of a file"))
		return 0;
	machine.failing_sync = 0;
	/* Linux may forget the pages, and has no error for the next sync. */
	if (error)
		zero(file, file->on_disk, size_of(file));
	else
		file->on_disk = size_of(file);
	return -error;
}

long raw_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	struct data_file *file = NULL;
	long result;

	for (unsigned i = 0; i < FILES && !inside; i++)
		file = machine.files[i].fd == a ? &machine.files[i] : file;
	if (file && (number == SYS_fsync || number == SYS_fdatasync))
		return model_sync(file, CALLER);
	if (file && number == SYS_pwritev2) {
		machine_cut_power();
		/* A full disk accepts a few bytes before it fails. */
		if (machine.failing_write && c == 1) {
			result = -machine.failing_write;
			machine.failing_write = 0;
			return result;
		}
		c = machine.failing_write ? 1 : c;
	}
	result = syscall(number, a, b, c, d, e, f);
	return result < 0 ? -errno : result;
}

/*
 * Damages a file as a power cut might. Any part of the unsynced tail may be lost. Among the bytes
 * that recovery must restore, any sector may also be a hole.
 */
static void lose_pages(const struct data_file *file, size_t size)
{
	size_t kept = file->on_disk + random_below(&dice, 3) * (size - file->on_disk) / 2;

	require(!ftruncate(file->fd, (off_t)kept));
	for (size_t at = file->on_disk, end; at < min_of(kept, file->synced); at = end) {
		end = min_of(at / SECTOR * SECTOR + SECTOR, min_of(kept, file->synced));
		if (random_chance(&dice, 30))
			zero(file, at, end);
	}
}

static void judge(unsigned index)
{
	static uint8_t found[LONGEST_FILE];
	const struct data_file *file = &machine.files[index];
	size_t size = (size_t)pread(file->fd, found, sizeof(found), 0), right = 0;

	while (right < size && found[right] == byte_of(index, right))
		right++;
	if (right < size || size < file->synced || size > file->written)
		snprintf(machine.violation, sizeof(machine.violation),
			 "file %u has %zu bytes, of which %zu are right; %zu were synced and %zu "
			 "written",
			 index, size, right, file->synced, file->written);
}

static void recover_once(void)
{
	static struct wlog_directory directory;
	static struct wlog_recovery recovery;
	static uint8_t saved[FILES][LONGEST_FILE];
	size_t sizes[FILES];

	for (unsigned i = 0; i < FILES; i++) {
		sizes[i] = (size_t)pread(machine.files[i].fd, saved[i], LONGEST_FILE, 0);
		lose_pages(&machine.files[i], sizes[i]);
	}
	linkat(folder_fd, "image", folder_fd, WLOG_LOG, 0);
	linkat(folder_fd, "chunks", folder_fd, WLOG_POOL, 0);
	directory.path = folder;
	directory.fd = folder_fd;
	if (wlog_recover(&recovery, &directory))
		snprintf(machine.violation, sizeof(machine.violation), "%.150s", directory.problem);
	machine.cuts++;
	machine.torn += recovery.torn;
	for (unsigned i = 0; i < FILES; i++) {
		if (!machine.violation[0])
			judge(i);
		require(!ftruncate(machine.files[i].fd, (off_t)sizes[i]));
		require(!file_write_at(machine.files[i].fd, saved[i], sizes[i], 0));
	}
}

/*
 * Whether an unflushed cache line survives. Subset 0 keeps none, and subset 1 all. The next ones
 * each lose one line, and the rest are random.
 */
static bool is_kept(size_t subset, size_t index, size_t count)
{
	if (count <= EXHAUSTIVE_LINES)
		return subset >> index & 1;
	if (subset < count + 2)
		return subset && subset - 2 != index;
	return random_chance(&dice, 50);
}

static size_t find_unflushed(size_t *lines)
{
	size_t count = 0;

	for (size_t page = 0; page < MEMORY_BYTES; page += PAGE_BYTES) {
		size_t end = min_of(page + PAGE_BYTES, MEMORY_BYTES);

		for (size_t at = memcmp(cached + page, durable + page, end - page) ? page : end;
		     at < end; at += CACHE_LINE) {
			if (memcmp(cached + at, durable + at, CACHE_LINE) != 0)
				lines[count++] = at / CACHE_LINE;
		}
	}
	return count;
}

void machine_cut_power(void)
{
	static size_t lines[LINES];
	size_t count, subsets;

	if (!cutting || inside || machine.violation[0])
		return;
	inside = true;
	count = find_unflushed(lines);
	subsets = count <= EXHAUSTIVE_LINES ? 1u << count : count + 2 + RANDOM_SUBSETS;
	for (size_t subset = 0; subset < subsets && !machine.violation[0]; subset++) {
		for (size_t i = 0; i < count; i++)
			memcpy(left_line(lines[i]),
			       (is_kept(subset, i, count) ? cached : durable) +
				       lines[i] * CACHE_LINE,
			       CACHE_LINE);
		recover_once();
	}
	for (size_t i = 0; i < count; i++)
		memcpy(left_line(lines[i]), durable + lines[i] * CACHE_LINE, CACHE_LINE);
	inside = false;
}

static uint8_t *map_new(const char *name, size_t size)
{
	int fd = openat(folder_fd, name, O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
	void *bytes;

	require(fd >= 0 && !ftruncate(fd, (off_t)size));
	bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	require(bytes != MAP_FAILED);
	close(fd);
	return bytes;
}

void machine_start(bool is_pmem, bool with_cuts, uint64_t seed, void (*release)(uint64_t offset))
{
	/* Use tmpfs: each recovery syncs, which would take hours in all on a disk. */
	snprintf(folder, sizeof(folder), "/dev/shm/accel-wlog-XXXXXX");
	require(mkdtemp(folder));
	folder_fd = open(folder, O_RDONLY | O_DIRECTORY);
	left_image = map_new("image", IMAGE_BYTES);
	left_pool = map_new("chunks", POOL_BYTES_);
	memset(cached, 0, sizeof(cached));
	memset(durable, 0, sizeof(durable));
	memset(awaits_fence, 0, sizeof(awaits_fence));
	dice = seed;

	memset(&machine.log, 0, sizeof(machine.log));
	machine.violation[0] = '\0';
	machine.failing_sync = machine.failing_write = 0;
	machine.pool = cached + IMAGE_BYTES;
	machine.log.view =
		(struct wlog_view){ (struct wlog_image *)cached, RING_BYTES, seed, machine.pool };
	machine.log.medium =
		(struct wlog_medium){ is_pmem, model_copy, model_flush, model_drain, model_msync };
	machine.log.release = release;
	for (unsigned i = 0; i < FILES; i++) {
		struct data_file *file = &machine.files[i];

		*file = (struct data_file){ 0 };
		snprintf(file->path, sizeof(file->path), "%s/%u", folder, i);
		file->fd = open(file->path, O_RDWR | O_CREAT, S_IRUSR | S_IWUSR);
	}
	/* No power cut while formatting: a real log gets its file name only afterwards. */
	cutting = false;
	require(!wlog_format(&machine.log));
	flush_lines(cached, offsetof(struct wlog_image, names));
	fence();
	cutting = with_cuts;
}

void machine_stop(void)
{
	static const char *const names[] = { "image", "chunks", WLOG_LOG, WLOG_POOL };

	for (unsigned i = 0; i < FILES; i++) {
		close(machine.files[i].fd);
		unlink(machine.files[i].path);
	}
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		unlinkat(folder_fd, names[i], 0);
	munmap(left_image, IMAGE_BYTES);
	munmap(left_pool, POOL_BYTES_);
	close(folder_fd);
	require(!rmdir(folder));
}
