/* A seeded program uses the log, and the power fails before every flush, fence, write and sync. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/wlog/machine.h"
#include "wlog/files.h"

#define STEPS 70
#define NOT_IN_LOG (-1)
#define SEEDS_TO_NOTICE 20

static uint64_t seed;
static int numbers[FILES];
static unsigned holds[SLOTS];

static void release(uint64_t offset)
{
	require(holds[offset / SLOT_BYTES]-- > 0);
	/* A released slot is overwritten at once, as by the next TCP segment. */
	if (!holds[offset / SLOT_BYTES])
		memset(machine.pool + offset / SLOT_BYTES * SLOT_BYTES, 0xee, 2 * CACHE_LINE);
}

static void make_bytes(uint8_t *to, unsigned index, size_t length)
{
	for (size_t i = 0; i < length; i++)
		to[i] = byte_of(index, machine.files[index].written++);
}

static void sync_log(void)
{
	require(!wlog_sync(&machine.log, machine.log.head));
	for (unsigned index = 0; index < FILES; index++) {
		if (numbers[index] != NOT_IN_LOG)
			machine.files[index].synced = machine.files[index].written;
	}
}

static int write_back(uint64_t position)
{
	int error = wlog_write(&machine.log, position, UINT64_MAX);

	return wlog_commit(&machine.log) ?: error;
}

/*
 * Writes back only the first few records, so that later ones must survive the reuse of their space.
 */
static void write_back_some(void)
{
	uint64_t position = machine.log.shown;

	for (unsigned count = 1 + random_below(&seed, 3); count && position < machine.log.head;
	     count--)
		position += wlog_record_at(&machine.log.view, position)->size;
	require(!write_back(position));
}

static struct wlog_part make_part(unsigned index, uint8_t *room, size_t length)
{
	unsigned slot = random_below(&seed, SLOTS);
	struct wlog_part part = { room, length, WLOG_INLINE };

	if (machine.log.medium.is_pmem && !holds[slot] && random_chance(&seed, 60)) {
		holds[slot]++;
		part.offset = slot * SLOT_BYTES + random_below(&seed, CACHE_LINE);
		part.bytes = room = machine.pool + part.offset;
	}
	make_bytes(room, index, length);
	return part;
}

static void append(unsigned index)
{
	uint8_t room[3][160];
	struct wlog_part parts[ARRAY_SIZE(room)];
	size_t count = 1 + random_below(&seed, ARRAY_SIZE(room));

	if (numbers[index] == NOT_IN_LOG)
		numbers[index] = wlog_enter(&machine.log, &machine.files[index].fd, index % 2);
	require(numbers[index] >= 0);
	while (!wlog_has_room(&machine.log, sizeof(room)))
		write_back_some();
	for (size_t i = 0; i < count; i++)
		parts[i] = make_part(index, room[i], 1 + random_below(&seed, sizeof(room[i])));
	wlog_append(&machine.log, (unsigned)numbers[index], parts, count);
}

/*
 * Takes the file out of the log, and writes to it directly. Once the file is logged again, the
 * log's next sync must cover those bytes.
 */
static void write_past_log(unsigned index)
{
	struct data_file *file = &machine.files[index];
	uint8_t bytes[100];

	if (numbers[index] != NOT_IN_LOG)
		require(!write_back(machine.log.head) &&
			!wlog_leave(&machine.log, (unsigned)numbers[index]));
	numbers[index] = NOT_IN_LOG;
	make_bytes(bytes, index, sizeof(bytes));
	require(!file_write_at(file->fd, bytes, sizeof(bytes), file->written - sizeof(bytes)));
}

static void fail_write_back(int *failing, int error)
{
	uint64_t tail = machine.log.tail;
	int result;

	sync_log();
	*failing = error;
	result = write_back(machine.log.head);
	require(result == (*failing ? 0 : -error));
	require(!result || error == ENOSPC || machine.log.tail == tail);
	*failing = 0;
}

static void step(void)
{
	unsigned index = random_below(&seed, FILES), roll = random_below(&seed, 100);

	if (roll < 62)
		append(index);
	else if (roll < 84)
		sync_log();
	else if (roll < 88)
		require(!wlog_write(&machine.log, machine.log.head, 1));
	else if (roll < 93)
		write_back_some();
	else if (roll < 96)
		write_past_log(index);
	else if (roll < 98)
		fail_write_back(&machine.failing_write, ENOSPC);
	else
		fail_write_back(&machine.failing_sync, EIO);
	machine_cut_power();
}

/* Returns whether every recovery was right. */
static bool run(bool is_pmem, bool cutting, uint64_t first)
{
	seed = first;
	memset(holds, 0, sizeof(holds));
	for (unsigned index = 0; index < FILES; index++)
		numbers[index] = NOT_IN_LOG;
	machine_start(is_pmem, cutting, first, release);
	for (int i = 0; i < STEPS && !machine.violation[0]; i++)
		step();
	require(!write_back(machine.log.head));
	for (unsigned slot = 0; slot < SLOTS; slot++)
		require(!holds[slot]);
	machine_stop();
	return !machine.violation[0];
}

static void run_on_both(uint64_t first)
{
	if (!run(true, true, first) || !run(false, true, first))
		fail_at(__FILE__, __LINE__, "%s: %s",
			machine.log.medium.is_pmem ? "flushes" : "msync", machine.violation);
}

TEST(recovers_a_prefix_with_all_that_was_synced)
{
	for_each_seed(2, run_on_both);
	print_message("# %llu recoveries, %llu of them up to a torn record\n",
		      (unsigned long long)machine.cuts, (unsigned long long)machine.torn);
	require(machine.cuts > 2000 && machine.torn > 200);
}

/* The log's code is built with no optimisation here, so that each call in it is one site. */
static void leave_out_each(bool is_pmem, size_t sites)
{
	machine.site_count = 0;
	for (uint64_t first = 1; first < SEEDS_TO_NOTICE; first++)
		run(is_pmem, false, first);
	assert_int_equal(machine.site_count, sites);
	for (size_t site = 0; site < sites; site++) {
		uint64_t first = 1;

		machine.skipped = machine.sites[site].address;
		while (first < SEEDS_TO_NOTICE && run(is_pmem, true, first))
			first++;
		machine.skipped = NULL;
		print_message("# without one %s: %s\n", machine.sites[site].kind,
			      machine.violation);
		require(first < SEEDS_TO_NOTICE);
	}
}

TEST(fails_without_any_one_flush_or_fence)
{
	leave_out_each(true, 8);
}

TEST(fails_without_any_one_msync)
{
	leave_out_each(false, 4);
}
