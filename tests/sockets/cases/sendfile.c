/* sendfile(), to a socket and from one. */
#include "../suite.h"

#include <sys/sendfile.h>

static void offset_moves_and_the_position_stays(void)
{
	struct pair pair = pair_open();
	int file = stream_file(5000);
	off_t offset = 1000;

	assert_returns(sendfile(pair.fd, file, &offset, 3000), 3000);
	assert_int_equal(offset, 4000);
	assert_returns(lseek(file, 0, SEEK_CUR), 0);
	stream_expect(pair.peer, 1000, 3000);
	assert_undisturbed(pair);
}

static void no_offset_moves_the_position(void)
{
	struct pair pair = pair_open();
	int file = stream_file(5000);

	must(lseek(file, 700, SEEK_SET));
	assert_returns(sendfile64(pair.fd, file, NULL, 300), 300);
	assert_returns(lseek(file, 0, SEEK_CUR), 1000);
	stream_expect(pair.peer, 700, 300);
}

static void stops_at_the_end_of_the_file(void)
{
	struct pair pair = pair_open();
	int file = stream_file(100);
	off_t beyond = 200;

	assert_returns(sendfile(pair.fd, file, NULL, 0), 0);
	assert_returns(sendfile(pair.fd, file, NULL, MIB), 100);
	assert_returns(sendfile(pair.fd, file, NULL, MIB), 0);
	assert_returns(sendfile(pair.fd, file, &beyond, 1), 0);
	assert_returns(sendfile(pair.fd, stream_file(0), NULL, 1), 0);
	assert_int_equal(beyond, 200);
	stream_expect(pair.peer, 0, 100);
	assert_undisturbed(pair);
}

/* A file in memory cannot say whether a read would wait, and so takes the long way. */
static void small_parts_of_a_file_on_disk(void)
{
	struct pair pair = pair_open();
	int file = must(open(".", O_TMPFILE | O_RDWR, 0600));
	off_t offset = 0;

	assert_returns(sendfile(file, stream_file(5000), NULL, 5000), 5000);
	assert_returns(sendfile(pair.fd, file, &offset, 4096), 4096);
	assert_returns(sendfile(pair.fd, file, &offset, 4), 4);
	assert_returns(sendfile(pair.fd, file, &offset, 1000), 900);
	assert_returns(sendfile(pair.fd, file, &offset, 1000), 0);
	assert_int_equal(offset, 5000);
	stream_expect(pair.peer, 0, 5000);

	offset = 0;
	assert_fails(sendfile(pair.fd, must(open(".", O_TMPFILE | O_WRONLY, 0600)), &offset, 1),
		     EBADF);
	assert_fails(sendfile(pair.fd, must(open(".", O_RDONLY)), &offset, 1), EINVAL);
	assert_undisturbed(pair);
	peer_resets(pair);
	assert_fails(sendfile(pair.fd, file, &offset, 10), ECONNRESET);
	assert_int_equal(offset, 0);
}

static void keeps_its_place_among_writes_under_cork(void)
{
	struct pair pair = pair_open();

	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 1);
	send_text(pair.fd, "head");
	assert_returns(sendfile(pair.fd, stream_file(9000), NULL, 9000), 9000);
	send_text(pair.fd, "tail");
	set_int_option(pair.fd, IPPROTO_TCP, TCP_CORK, 0);
	expect_text(pair.peer, "head");
	stream_expect(pair.peer, 0, 9000);
	expect_text(pair.peer, "tail");
}

static void blocking_call_sends_a_large_file(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_start(call_drain, pair.peer);

	assert_returns(sendfile(pair.fd, stream_file(16 * MIB), NULL, 16 * MIB), 16 * MIB);
	assert_carried(pair.fd);
	must(close(pair.fd));
	assert_returns(task_finish(reader), 16 * MIB);
}

static void full_socket_counts_only_what_it_took(void)
{
	struct pair pair = pair_open();
	int file = stream_file(BEYOND_BUFFERS);
	long total = 0;

	set_nonblocking(pair.fd, true);
	for (long count; (count = sendfile(pair.fd, file, NULL, BEYOND_BUFFERS)) > 0;)
		total += count;
	assert_int_equal(errno, EAGAIN);
	assert_returns(lseek(file, 0, SEEK_CUR), total);
	must(close(pair.fd));
	assert_returns(stream_drain(pair.peer), total);
}

static void edges_drive_a_large_file(void)
{
	struct pair pair = pair_open();
	struct task *reader = task_start(call_drain, pair.peer);
	int set = watch_one(pair.fd, EPOLLOUT | EPOLLET);
	int file = stream_file(16 * MIB);
	off_t offset = 0;

	set_nonblocking(pair.fd, true);
	while (offset < (off_t)(16 * MIB)) {
		expect_event(set, pair.fd, EPOLLOUT);
		while (sendfile(pair.fd, file, &offset, 16 * MIB) > 0)
			continue;
	}
	must(close(pair.fd));
	assert_returns(task_finish(reader), 16 * MIB);
}

static void rejects_bad_sources(void)
{
	struct pair pair = pair_open();
	off_t negative = -1;
	off_t zero = 0;

	assert_fails(sendfile(pair.fd, closed_descriptor(), NULL, 1), EBADF);
	assert_fails(sendfile(pair.fd, must(open("/dev/null", O_WRONLY)), NULL, 1), EBADF);
	assert_fails(sendfile(pair.fd, must(open("/", O_RDONLY)), NULL, 1), EINVAL);
	assert_fails(sendfile(pair.fd, stream_file(1), &negative, 1), EINVAL);
	assert_fails(sendfile(pair.fd, ready_pipe(), &zero, 1), ESPIPE);
	assert_fails(sendfile(pair.fd, ready_pipe(), NULL, 1), EINVAL);
	assert_undisturbed(pair);
}

static void broken_connection_raises_sigpipe(void)
{
	struct pair pair = pair_open();
	off_t offset = 0;

	count_signal(SIGPIPE, 0);
	peer_resets(pair);
	assert_fails(sendfile(pair.fd, stream_file(10), &offset, 10), ECONNRESET);
	assert_int_equal(signals_counted(), 0);
	assert_fails(sendfile(pair.fd, stream_file(10), &offset, 10), EPIPE);
	assert_int_equal(signals_counted(), 1);
	assert_int_equal(offset, 0);
}

static void from_a_socket_into_a_pipe(void)
{
	struct pair pair = pair_holding("abc");
	char got[4] = "";
	int ends[2];

	must(pipe(ends));
	assert_returns(sendfile(ends[1], pair.fd, NULL, 100), 3);
	assert_returns(read(ends[0], got, 3), 3);
	assert_string_equal(got, "abc");
	assert_undisturbed(pair);
}

static const struct suite_case cases[] = {
	CASE(offset_moves_and_the_position_stays),
	CASE(no_offset_moves_the_position),
	CASE(stops_at_the_end_of_the_file),
	CASE(small_parts_of_a_file_on_disk),
	CASE(keeps_its_place_among_writes_under_cork),
	CASE(blocking_call_sends_a_large_file),
	CASE(full_socket_counts_only_what_it_took),
	CASE(edges_drive_a_large_file),
	CASE(rejects_bad_sources),
	CASE(broken_connection_raises_sigpipe),
	CASE(from_a_socket_into_a_pipe),
};

GROUP(sendfile, cases);
