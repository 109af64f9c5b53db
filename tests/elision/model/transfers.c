/* Bytes that come in and go out, through files, pipes and sockets. */
#include "model.h"

#define NOISE (2 * LARGEST)
#define MOST_QUEUED (2 * LARGEST)

enum {
	MOST_PARTS = 4
};

struct file {
	int fd;
	char *contents; /* a shared mapping */
};

/* What went in at one end, and has yet to come out at the other. */
struct stream {
	enum medium medium;
	int in, out;
	char *queued;
	size_t head, tail;
};

static struct file noise;
static _Thread_local int noise_reader; /* with a position of its own */
static _Thread_local struct file sink;
static _Thread_local struct stream streams[3];

static struct file file_open(size_t size)
{
	struct file file = { must(memfd_create("model", 0)) };

	must(ftruncate(file.fd, size));
	file.contents = mmap(NULL, size, READ_WRITE, MAP_SHARED, file.fd, 0);
	assert_true(file.contents != MAP_FAILED);
	return file;
}

void noise_open(void)
{
	noise = file_open(NOISE);
	for (size_t i = 0; i < NOISE; i++)
		noise.contents[i] = (char)random_below(256);
}

const char *random_noise(size_t length)
{
	return noise.contents + random_below(NOISE - length + 1);
}

static struct stream stream_open(enum medium medium, int out, int in)
{
	set_nonblocking(in, true);
	return (struct stream){ medium, in, out, file_open(MOST_QUEUED).contents };
}

static struct pair pair_through_mirror(void)
{
	struct sockaddr_in name = { AF_INET };
	int listener = tested_socket(0);
	struct pair pair;

	must(listen(listener, 1));
	must(getsockname(listener, &name, &(socklen_t){ sizeof(name) }));
	name.sin_addr = mirror;
	pair.peer = tested_connect(name);
	pair.fd = tested_accept(listener);
	must(close(listener));
	return pair;
}

void descriptors_open(void)
{
	struct pair pair = mirror.s_addr ? pair_through_mirror() : pair_open();
	int ends[2];

	sink = file_open(LARGEST);
	noise_reader = file_open(NOISE).fd;
	assert_returns(BARE(write, noise_reader, noise.contents, NOISE), NOISE);
	must(pipe(ends));
	must(fcntl(ends[0], F_SETPIPE_SZ, 256 * KIB));
	streams[0] = stream_open(ON_PIPE, ends[0], ends[1]);
	must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
	streams[1] = stream_open(ON_SOCKET, ends[0], ends[1]);
	set_int_option(pair.peer, IPPROTO_TCP, TCP_NODELAY, 1);
	streams[2] = stream_open(ON_SOCKET, pair.fd, pair.peer);
}

/* A call, and the spans that it moves in order. */
struct plan {
	const struct transfer_call *call;
	struct span spans[MOST_PARTS];
	struct iovec parts[MOST_PARTS];
	int count;
	size_t length;
};

/* A vector's parts lie in the span in any order, with gaps between some. Some are empty. */
static struct plan make_plan(const struct transfer_call *calls, size_t count, enum medium medium,
			     struct span span)
{
	struct plan plan = { .count = 1, .spans = { span } };

	do
		plan.call = &calls[random_below(count)];
	while (!(plan.call->media & medium));
	while (plan.call->takes_vector && plan.count < MOST_PARTS && !one_in(3)) {
		struct span *old = &plan.spans[random_below(plan.count)];
		size_t kept = one_in(8) ? 0 : random_below(old->length + 1);
		size_t cut = one_in(2) ? kept : MIN(kept + 100, old->length);

		plan.spans[plan.count++] =
			(struct span){ span.buffer, old->offset + cut, old->length - cut };
		old->length = kept;
	}
	for (int i = 0; i < plan.count; i++) {
		plan.parts[i].iov_base = span.buffer->bytes + plan.spans[i].offset;
		plan.parts[i].iov_len = plan.spans[i].length;
		plan.length += plan.spans[i].length;
	}
	return plan;
}

/* Makes the call, and cuts the spans down to what it moved. `offset` is -1 for a stream. */
static size_t carry_out(struct plan *plan, int fd, off_t offset)
{
	bool seeks = offset >= 0 && !plan->call->takes_position;

	if (seeks)
		must(lseek(fd, offset, SEEK_SET));
	ssize_t moved = plan->call->make((struct transfer){ fd, plan->parts, plan->count, offset });

	if (moved < 0 && errno == EAGAIN)
		moved = 0;
	size_t left = check_succeeds(HERE, plan->call->name, moved);

	if (seeks)
		assert_returns(lseek(fd, 0, SEEK_CUR), offset + moved);
	for (int i = 0; i < plan->count; i++) {
		plan->spans[i].length = MIN(plan->spans[i].length, left);
		left -= plan->spans[i].length;
	}
	assert_int_equal(left, 0);
	return moved;
}

static void received(const struct plan *plan, const char *bytes)
{
	for (int i = 0; i < plan->count; bytes += plan->spans[i++].length)
		filled(plan->spans[i], plan->call->name, bytes, NULL);
}

void read_noise(struct span span)
{
	const char *bytes = random_noise(span.length);

	assert_returns(pread(noise.fd, BYTES_OF(span), span.length, bytes - noise.contents),
		       span.length);
	filled(span, "pread", bytes, NULL);
}

void do_read_file(void)
{
	struct plan plan =
		make_plan(input_calls, INPUT_CALLS, ON_FILE, claim_destination(random_length()));
	/* The end of the file cuts some reads short. */
	size_t length = one_in(5) ? random_below(plan.length + 1) : plan.length;
	const char *bytes =
		length < plan.length ? noise.contents + NOISE - length : random_noise(length);

	assert_returns(carry_out(&plan, noise_reader, bytes - noise.contents), length);
	received(&plan, bytes);
}

/* Reads a message in pieces. Each read asks for all the rest, and some pieces get a terminator. */
void do_read_on(void)
{
	struct span message = claim_destination(4 * random_length()), rest = message;

	while (rest.length > 0 && !one_in(6)) {
		struct span piece = { rest.buffer, rest.offset, 1 + random_below(rest.length) };

		assert_returns(pread(noise.fd, BYTES_OF(rest), rest.length, NOISE - piece.length),
			       piece.length);
		filled(piece, "pread of a piece", noise.contents + NOISE - piece.length, NULL);
		if (one_in(8))
			continue;
		rest.offset += piece.length;
		rest.length -= piece.length;
		if (rest.length > 0 && one_in(4))
			*BYTES_OF(rest) = *SHADOW_OF(rest) = 0;
	}
	check_by_writing(message);
}

void check_by_writing(struct span span)
{
	struct plan plan = make_plan(output_calls, OUTPUT_CALLS, ON_FILE, span);
	const char *got = sink.contents;

	assert_returns(carry_out(&plan, sink.fd, 0), plan.length);
	for (int i = 0; i < plan.count; got += plan.spans[i++].length)
		compare(plan.spans[i], got);
}

void do_write_file(void)
{
	check_by_writing(claim_source());
}

static void drain(struct stream *stream)
{
	while (stream->head < stream->tail) {
		size_t length = must(read(stream->out, sink.contents, LARGEST));

		assert_in_range(length, 1, stream->tail - stream->head);
		if (memcmp(sink.contents, stream->queued + stream->head, length) != 0)
			fail_at(HERE, "stream %td changed bytes on the way", stream - streams);
		stream->head += length;
	}
	stream->head = stream->tail = 0;
}

void streams_drain(void)
{
	for (size_t i = 0; i < COUNT(streams); i++)
		drain(&streams[i]);
}

/* The bytes stay queued while other operations overwrite or free their source. */
void do_write_stream(void)
{
	struct stream *stream = pick(streams);
	struct plan plan = make_plan(output_calls, OUTPUT_CALLS, stream->medium, claim_source());

	if (stream->tail + plan.length > MOST_QUEUED)
		drain(stream);
	carry_out(&plan, stream->in, -1);
	for (int i = 0; i < plan.count; stream->tail += plan.spans[i++].length)
		plain_move(stream->queued + stream->tail, SHADOW_OF(plan.spans[i]),
			   plan.spans[i].length);
}

static void feed(struct stream *stream)
{
	size_t length = random_size();
	const char *bytes = random_noise(length);

	await_events(stream->in, POLLOUT);
	stream->head = 0;
	stream->tail = must(write(stream->in, bytes, length));
	plain_move(stream->queued, bytes, stream->tail);
}

void do_read_stream(void)
{
	struct stream *stream = pick(streams);
	struct plan plan = make_plan(input_calls, INPUT_CALLS, stream->medium,
				     claim_destination(2 * random_length()));

	if (stream->head == stream->tail)
		feed(stream);
	size_t length = carry_out(&plan, stream->out, -1);

	assert_in_range(length, plan.length > 0, stream->tail - stream->head);
	received(&plan, stream->queued + stream->head);
	stream->head += length;
}

void do_unhooked_read(void)
{
	struct span span = claim_destination(random_length());
	const char *bytes = random_noise(span.length);

	assert_returns(BARE(pread64, noise.fd, BYTES_OF(span), span.length, bytes - noise.contents),
		       span.length);
	filled(span, "unhooked pread", bytes, NULL);
}

void do_unhooked_write(void)
{
	struct span span = claim_source();

	note(span, "unhooked pwrite", NULL);
	assert_returns(BARE(pwrite64, sink.fd, BYTES_OF(span), span.length, 0), span.length);
	compare(span, sink.contents);
}
