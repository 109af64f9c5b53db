/*
 * The stored sample of each version of the format, whole and damaged. Never write a sample anew: it
 * stands for what users have on their machines.
 */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/unit/wlog/machine.h"
#include "wlog/files.h"

/*
 * Version 1 has a ring that has wrapped, with padding, inline pieces and references, a record that
 * is partly written back, and a renamed file. Its files do not exist here, so they are set aside.
 */
static const struct {
	const char *path;
	size_t offset, length;
} expected[FILES] = {
	{ "/dev/shm/accel-sample/first.aof", 5500, 1200 },
	{ "/dev/shm/accel-sample/second.aof", 5200, 600 },
};

static char folder[40];
static struct wlog_directory directory;
static struct wlog_recovery recovery;
static uint8_t image[IMAGE_BYTES];
static size_t found[FILES];

static size_t read_file(int in, const char *name, void *to, size_t room)
{
	int fd = openat(in, name, O_RDONLY);
	ssize_t length = file_read_at(fd, to, room, 0);

	require(length >= 0);
	close(fd);
	return (size_t)length;
}

static void put_file(const char *name, const void *bytes, size_t length)
{
	int fd = openat(directory.fd, name, O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);

	require(fd >= 0 && !file_write_at(fd, bytes, length, 0));
	close(fd);
}

static void check_bytes(void *context UNUSED, const struct wlog_unplaced *unplaced)
{
	static uint8_t bytes[LONGEST_FILE];
	unsigned file = strcmp(unplaced->file, expected[0].path) != 0;

	assert_string_equal(unplaced->file, expected[file].path);
	assert_int_equal(unplaced->offset, expected[file].offset);
	found[file] = read_file(directory.fd, unplaced->saved_as, bytes, sizeof(bytes));
	assert_int_equal(found[file], unplaced->length);
	for (size_t i = 0; i < found[file]; i++)
		require(bytes[i] == byte_of(file, unplaced->offset + i));
}

static int recover(size_t length, bool with_pool)
{
	uint8_t pool[SLOTS * SLOT_BYTES];

	put_file(WLOG_LOG, image, length);
	if (with_pool)
		put_file(WLOG_POOL, pool,
			 read_file(AT_FDCWD, SAMPLES "/v1/pool", pool, sizeof(pool)));
	memset(found, 0, sizeof(found));
	recovery.set_aside = check_bytes;
	return wlog_recover(&recovery, &directory);
}

static bool is_whole(void)
{
	return found[0] == expected[0].length && found[1] == expected[1].length;
}

static int set_up(void **state UNUSED)
{
	snprintf(folder, sizeof(folder), "/dev/shm/accel-wlog-XXXXXX");
	require(mkdtemp(folder) && !wlog_directory_open(&directory, folder));
	assert_int_equal(read_file(AT_FDCWD, SAMPLES "/v1/log", image, sizeof(image)),
			 sizeof(image));
	return 0;
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int kind UNUSED,
			struct FTW *place UNUSED)
{
	return remove(path);
}

static int tear_down(void **state UNUSED)
{
	wlog_directory_close(&directory);
	return nftw(folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

#define SAMPLE_TEST(name) TEST_WITH(name, set_up, tear_down)

SAMPLE_TEST(version_1_opens_whole)
{
	assert_int_equal(recover(sizeof(image), true), 0);
	require(is_whole() && !recovery.torn);
	require(faccessat(directory.fd, WLOG_LOG, F_OK, 0) &&
		faccessat(directory.fd, WLOG_POOL, F_OK, 0));
}

SAMPLE_TEST(version_1_knows_its_files_by_their_last_bytes)
{
	static uint8_t bytes[LONGEST_FILE];
	uint64_t recent;
	int fd;

	assert_int_equal(recover(sizeof(image), true), 0);
	for (size_t i = 0; i < expected[0].offset; i++)
		bytes[i] = byte_of(0, i);
	put_file("data", bytes, expected[0].offset);
	fd = openat(directory.fd, "data", O_RDONLY);
	require(!file_recent(fd, expected[0].offset, recovery.remains.view.seed, &recent));
	assert_int_equal(recent, recovery.remains.state.files[0].recent);
	close(fd);
}

static void assert_refused(size_t length, bool with_pool, int error, const char *words)
{
	static uint8_t after[IMAGE_BYTES];

	assert_int_equal(recover(length, with_pool), error);
	require(strstr(directory.problem, words) && !found[0] && !found[1]);
	assert_int_equal(read_file(directory.fd, WLOG_LOG, after, sizeof(after)), length);
	assert_memory_equal(after, image, length);
}

SAMPLE_TEST(what_is_missing_or_newer_is_refused)
{
	const size_t lengths[] = {
		0, 7, 12, PAGE_BYTES, sizeof(struct wlog_image), sizeof(image) - 1
	};

	assert_refused(sizeof(image), false, -EBADMSG, "pool that is missing");
	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++)
		assert_refused(lengths[i], true, -EBADMSG, "is corrupt");
	image[offsetof(struct wlog_header, version)]++;
	assert_refused(sizeof(image), true, -EPROTONOSUPPORT, "version 2");
}

SAMPLE_TEST(a_flipped_bit_never_gives_a_wrong_byte)
{
	uint64_t seed = 1;
	size_t refused = 0, cut_short = 0;

	for (size_t at = 0; at < sizeof(image); at++) {
		uint8_t bit = (uint8_t)(1u << random_below(&seed, 8));
		int error;

		/* Damage every byte of the header, and 15% of the other bytes that are in use. */
		if (at >= sizeof(struct wlog_header) && (!image[at] || !random_chance(&seed, 15)))
			continue;
		image[at] ^= bit;
		error = recover(sizeof(image), true);
		image[at] ^= bit;
		refused += error != 0;
		cut_short += !error && !is_whole();
		if (at < sizeof(struct wlog_header))
			require(error == -EBADMSG || error == -EPROTONOSUPPORT);
		else if (at < offsetof(struct wlog_image, names))
			require(!error && is_whole());
		else if (at < offsetof(struct wlog_image, ring))
			require(error == -EBADMSG || is_whole());
		else
			require(!error);
	}
	require(refused > sizeof(struct wlog_header) && cut_short > 20);
}
