/* Receiving into a program's pool file, and what keeps a held chunk from being written again. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/abi/pool_file.h"
#include "common/daemons/pool_guard.h"
#include "tests/unit/rig/scene.h"

#define CHUNKS 8u

static int file;
static struct arena *arena;
static struct rx_allocator *rx_allocator;
static struct sock *client, *server;

static int make_file(size_t size)
{
	int fd = memfd_create("pool", MFD_CLOEXEC);

	require(fd >= 0 && !fallocate(fd, 0, 0, (off_t)size));
	return fd;
}

/* cmocka sets its own handler of SIGBUS after a test's setup, so the test itself calls this. */
static void offer(void)
{
	require(!pool_guard_map(scene.host->shm, scene.app->program.index, arena, file, CHUNKS));
	rx_allocator_open_pool_file(rx_allocator, arena, CHUNKS);
}

static void connect_pair(uint16_t port)
{
	client = app_connect_by_mirror(app_create(scene.host), port, SERVER_PORT);
	server = sock_accept(scene.listener);
	require(server);
	SILENCE(0);
}

static int setup(void **state)
{
	in_established(state);
	file = make_file((size_t)CHUNKS * LARGE_CHUNK);
	arena = scene.app->program.arena;
	rx_allocator = scene.app->program.rx_allocator;
	arena->loans.begun = true;
	connect_pair(CLIENT_PORT + 1);
	return 0;
}

static int teardown(void **state)
{
	memset(arena->loans.references, 0, sizeof(arena->loans.references));
	/* Parked chunks would count as leaked. */
	rx_allocator->classes[CLASS_PERSISTENT].pool.used -=
		rx_allocator->classes[CLASS_PERSISTENT].parked;
	pool_guard_forget(scene.app->program.index);
	close(file);
	host_discard_frames(scene.host);
	return scene_end(state);
}

#define POOL_TEST(name) TEST_WITH(name, setup, teardown)

static _Atomic uint32_t *references(uint32_t id)
{
	return &arena->loans.references[id - SMALL_CHUNKS];
}

/*
 * Sends @length bytes, and returns the chunk in which they begin. All earlier bytes must have been
 * read. A new chain starts with a small chunk, so this first fills that, and reads those bytes.
 */
static uint32_t deliver(uint32_t length)
{
	uint32_t tail = conn_of_endpoint(&scene.app->program, server->id)->flow->rx_tail;
	uint32_t lead = chunk_is_large(tail) && chunk_is_lent(arena, tail) ? 0 : SMALL_CHUNK;
	uint32_t cursor, one = 1;

	sock_write(client, lead + length);
	SILENCE(0);
	sock_read(server, lead);
	cursor = server->endpoint->rx.first;
	stream_seek(&arena->store, &cursor, server->endpoint->rx_consumed, &one);
	return cursor;
}

static void read_all(void)
{
	sock_read(server, MIB);
	SILENCE(0);
}

static void assert_in_file(uint32_t id, const struct sock *sock, uint64_t offset, uint32_t length)
{
	static uint8_t bytes[LARGE_CHUNK];

	require(id >= FIRST_PERSISTENT);
	assert_int_equal(pread(file, bytes, length, (off_t)(id - FIRST_PERSISTENT) * LARGE_CHUNK),
			 length);
	assert_memory_equal(bytes, pattern_at(sock->endpoint->tuple.remote_port, offset), length);
}

/*
 * Takes every persistent chunk that @program's receive allocator will give, and returns a bit for
 * each.
 */
static uint32_t all_on_offer(struct program *program)
{
	uint32_t found = 0, id;

	while ((id = rx_allocator_take(program->rx_allocator, arena, true, 1, LOCK_FAST)) >=
	       FIRST_PERSISTENT)
		found |= 1u << (id - FIRST_PERSISTENT);
	return found;
}

POOL_TEST(large_chunks_lie_in_the_file_until_it_is_full)
{
	assert_in_range(deliver(LARGE_CHUNK), SMALL_CHUNKS, FIRST_PERSISTENT - 1);
	read_all();
	offer();
	sock_write(client, 100);
	SILENCE(0);
	assert_in_range(server->endpoint->rx.first, 1, SMALL_CHUNKS - 1);
	read_all();
	for (uint32_t i = 0; i < CHUNKS; i++) {
		uint32_t id;

		deliver(LARGE_CHUNK);
		id = FIRST_PERSISTENT + i;
		assert_in_file(id, server, server->bytes_read, LARGE_CHUNK);
		*references(id) = 1;
		read_all();
	}
	assert_int_equal(rx_allocator_used(rx_allocator, CLASS_LARGE), 0);
	deliver(LARGE_CHUNK);
	assert_int_equal(rx_allocator_used(rx_allocator, CLASS_LARGE), 1);
	read_all();
	/* Parked persistent chunks do not count against the shim's limit on loans. */
	assert_int_equal(rx_allocator->classes[CLASS_PERSISTENT].parked, CHUNKS);
	assert_int_equal(arena->loans.parked, 0);
	*references(FIRST_PERSISTENT + 3) = 0;
	assert_int_equal(deliver(LARGE_CHUNK), FIRST_PERSISTENT + 3);
}

POOL_TEST(held_bytes_outlast_their_process_a_fast_path_and_trimming)
{
	const uint32_t length = 10 * KIB;
	uint32_t id;

	offer();
	app_add_holder(server, APP_SLOT + 1);
	id = deliver(length);
	*references(id) = 1;
	read_all();
	app_lose_process(scene.app, APP_SLOT + 1);
	host_restart_fast_path(scene.host);
	for (uint32_t i = 0; i < 2 * CHUNKS; i++) {
		assert_true(deliver(LARGE_CHUNK + length) >= FIRST_PERSISTENT);
		read_all();
		trim_squeeze(&scene.host->stack, &scene.app->program);
	}
	assert_in_file(id, server, SMALL_CHUNK, length);
	/*
	 * Chunks are taken lowest first, so the file's first hole is in the last one that was used.
	 */
	assert_int_equal(lseek(file, 0, SEEK_HOLE) / LARGE_CHUNK + 1,
			 rx_allocator->classes[CLASS_PERSISTENT].pool.end);
}

POOL_TEST(the_next_acceld_waits_for_an_offer_and_spares_held_and_unread_chunks)
{
	struct host *next = host_create(2, 2);
	struct program *program = &app_create(next)->program;
	struct arena *own = program->arena;

	offer();
	*references(FIRST_PERSISTENT + 2) = *references(FIRST_PERSISTENT + 5) = 1;
	assert_int_equal(deliver(LARGE_CHUNK + 1), FIRST_PERSISTENT);
	program->arena = arena;
	assert_true(stack_reattach(program));
	assert_int_equal(arena->loans.persistent, 0);
	assert_int_equal(all_on_offer(program), 0);
	rx_allocator_open_pool_file(program->rx_allocator, arena, CHUNKS);
	assert_int_equal(all_on_offer(program), 0xff & ~(1 << 0 | 1 << 1 | 1 << 2 | 1 << 5));
	*references(FIRST_PERSISTENT + 5) = 0;
	assert_int_equal(all_on_offer(program), 1 << 5);

	program->arena = own;
	stack_release_all(&next->stack, program);
	memset(program->rx_allocator->classes, 0, sizeof(program->rx_allocator->classes));
	host_destroy(next);
}

POOL_TEST(a_pool_file_that_was_given_up_is_not_opened_by_a_late_message)
{
	offer();
	deliver(LARGE_CHUNK);
	read_all();
	assert_true(rx_allocator_lose_pool_file(rx_allocator, arena));
	rx_allocator_open_pool_file(rx_allocator, arena, CHUNKS);
	assert_int_equal(arena->loans.persistent, 0);
	assert_in_range(deliver(LARGE_CHUNK), SMALL_CHUNKS, FIRST_PERSISTENT - 1);
}

POOL_TEST(bytes_that_miss_a_truncated_file_are_never_delivered)
{
	offer();
	require(!ftruncate(file, 0));
	deliver(LARGE_CHUNK);
	assert_int_equal(sock_unread(server), 0);
	assert_ended(server, ECONNABORTED);
	assert_stat(pool_files_lost, 1);
	connect_pair(CLIENT_PORT + 2);
	deliver(LARGE_CHUNK);
	assert_int_equal(sock_read(server, MIB), LARGE_CHUNK);
	assert_stat(connections_faulted, 1);
}

POOL_TEST(gro_delivers_no_bytes_that_miss_a_truncated_file)
{
	const uint32_t page = (uint32_t)getpagesize(), before = (SMALL_CHUNK + page) / MSS - 1;
	struct step steps[4];

	offer();
	require(!ftruncate(file, page));
	for (uint32_t i = 0; i < before; i++)
		SEND(ACK, 1 + i * MSS, 1, MSS);
	/* The first segment of the burst fits in what is left of the file. GRO takes the others. */
	for (uint32_t i = 0; i < ARRAY_SIZE(steps); i++)
		steps[i] = (struct step){ ACK, 1 + (before + i) * MSS, 1, MSS };
	peer_send_burst(&scene.peer, steps, ARRAY_SIZE(steps));
	host_run(scene.host);
	assert_int_equal(sock_unread(scene.sock), (before + 1) * MSS);
	assert_ended(scene.sock, ECONNABORTED);
	assert_stat(pool_files_lost, 1);
}

POOL_TEST(any_other_bus_error_is_still_fatal)
{
	int status;

	if (!fork()) {
		volatile char *other = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0);

		signal(SIGBUS, SIG_DFL);
		prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
		offer();
		_exit(ftruncate(file, 0) ?: *other);
	}
	require(wait(&status) > 0);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGBUS);
}

POOL_TEST(a_refused_file_leaves_the_arena_as_it_was)
{
	int sparse = memfd_create("sparse", MFD_CLOEXEC), zero = open("/dev/zero", O_RDWR);

	require(!ftruncate(sparse, LARGE_CHUNK));
	*pool_file_place(arena) = 7;
	assert_int_equal(pool_file_map(arena, file, 0), -EINVAL);
	assert_int_equal(pool_file_map(arena, file, CHUNKS + 1), -EINVAL);
	assert_int_equal(pool_file_map(arena, file, PERSISTENT_CHUNKS + 1), -EINVAL);
	assert_int_equal(pool_file_map(arena, sparse, 1), -EINVAL);
	assert_int_equal(pool_file_map(arena, zero, 1), -EMEDIUMTYPE);
	assert_int_equal(*pool_file_place(arena), 7);
	close(sparse);
	close(zero);
}
