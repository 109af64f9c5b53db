/* The reader of a capture (common/abi/capture.h). It writes what it finds there as pcap. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pcap/pcap.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/abi/capture.h"
#include "common/base/log.h"
#include "common/base/system.h"
#include "ctl/ask.h"
#include "ctl/commands.h"

/* The largest snap length that tcpdump takes. As in tcpdump, a length of 0 means this. */
#define LONGEST_SNAP 262144u

/*
 * The sleep between polls of the lanes. A lane takes 3 ms to fill at 10 Gbit/s. While no frames
 * come, the sleep grows from the shortest to the longest.
 */
#define SHORTEST_SLEEP_MS 1
#define LONGEST_SLEEP_MS 8
#define FRAMES_BETWEEN_POLLS 4096u
#define LAST_WRITE_SECONDS 1

enum {
	WRITE,
	COUNT,
	SNAPLEN
};

enum outcome {
	GOING_ON,
	DONE,
	DAEMON_GONE,
	CANNOT_WRITE
};

struct reader {
	struct daemon_link link;
	struct capture_area *area;
	pcap_t *format;
	struct bpf_program filter;
	FILE *file;
	pcap_dumper_t *dumper;
	uint64_t written, wanted;
	int error; /* of the first write that failed */
};

_Static_assert(sizeof(struct bpf_insn) == sizeof(struct sock_filter), "two names for one layout");

static volatile sig_atomic_t interrupted;

static void on_signal(int number UNUSED)
{
	interrupted = true;
	/*
	 * The remaining frames are still written. The alarm ends that write if the pipe is stalled.
	 */
	alarm(LAST_WRITE_SECONDS);
}

/* Without SA_RESTART, so that a write to a stalled pipe ends too. */
static void catch_signals(void)
{
	const struct sigaction action = { .sa_handler = on_signal };

	sigaction(SIGINT, &action, NULL);
	sigaction(SIGTERM, &action, NULL);
	sigaction(SIGALRM, &action, NULL);
	signal(SIGPIPE, SIG_IGN);
}

static char *join_words(char *const *words)
{
	size_t size = 1;
	char *text, *end;

	for (char *const *word = words; *word; word++)
		size += strlen(*word) + 1;
	end = text = calloc(size, 1);
	for (; text && *words; words++)
		end = stpcpy(stpcpy(end, *words), " ");
	return text;
}

/* The compiled filter returns the snap length for a match, which is how the daemons learn it. */
static bool compile_filter(struct reader *reader, char *const *words, uint32_t snap)
{
	char *expression = join_words(words);
	int result;

	reader->format = expression ? pcap_open_dead(DLT_EN10MB, (int)snap) : NULL;
	result = reader->format ? pcap_compile(reader->format, &reader->filter, expression, 1,
					       PCAP_NETMASK_UNKNOWN)
				: PCAP_ERROR;
	free(expression);
	if (result)
		return fail("cannot use the filter: %s; see pcap-filter(7)",
			    reader->format ? pcap_geterr(reader->format) : strerror(ENOMEM));
	if (reader->filter.bf_len > MAX_FILTER_STEPS)
		return fail("the filter has %u steps, and %u are allowed; use a shorter one",
			    reader->filter.bf_len, MAX_FILTER_STEPS);
	for (uint32_t i = 0; i < reader->filter.bf_len; i++) {
		const struct bpf_insn *step = &reader->filter.bf_insns[i];

		if (step->code == (BPF_JMP | BPF_JA) && step->k >= reader->filter.bf_len)
			return fail("the filter has a loop; use one without protochain");
	}
	return true;
}

static bool explain_refusal(int error)
{
	if (error == EBUSY || error == EDQUOT)
		return fail("%s as many captures as are allowed; end one of them",
			    error == EBUSY ? "acceld has" : "this user has");
	return fail("acceld cannot start a capture: %s; check its limits", strerror(error));
}

static bool get_area(struct reader *reader)
{
	union reply counters, grant;
	struct fd_list fds = { 0 };
	uint64_t cores;

	if (!ask_stats(&reader->link, &counters) ||
	    !ask_on(&reader->link, (struct control_message){ .op = CONTROL_CAPTURE }, &grant, &fds))
		return false;
	if (grant.message.result)
		return explain_refusal(-grant.message.result);
	reader->area = fds.count ? map_shared(fds.fds[0], sizeof(*reader->area)) : NULL;
	fd_list_close(&fds);
	if (!reader->area)
		return fail("cannot map the capture's memory; raise this process's limits");
	cores = stat_value(stats_of_reply(&counters), STAT(cores_limit));
	/*
	 * Fault the lanes in here, so that we are charged for the memory and the fast path takes no
	 * page faults.
	 */
	for (uint32_t core = 0; core < min_of(cores, (uint64_t)MAX_CORES); core++)
		make_resident(&reader->area->lanes[core], sizeof(struct capture_lane));
	return true;
}

static bool open_output(struct reader *reader, const char *path)
{
	/* Payloads are as private as the programs' memory. */
	int fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)
		      : fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);

	reader->file = fd < 0 ? NULL : fdopen(fd, "w");
	if (reader->file) {
		static char buffer[256 * KIB];

		setvbuf(reader->file, buffer, _IOFBF, sizeof(buffer));
		reader->dumper = pcap_dump_fopen(reader->format, reader->file);
	}
	return (reader->dumper && !fflush(reader->file)) ||
	       fail("cannot write to %s: %s; name another file with --write",
		    path ?: "standard output", strerror(errno));
}

/*
 * Waits up to @milliseconds for a signal, or for acceld or the output to hang up. While no frames
 * come, this is the only place that notices a closed pipe.
 */
static enum outcome wait_for_end(struct reader *reader, int milliseconds)
{
	struct pollfd ends[] = { { reader->link.fd, POLLIN }, { fileno(reader->file), 0 } };

	if (!interrupted)
		poll(ends, ARRAY_SIZE(ends), milliseconds);
	return interrupted || ends[1].revents ? DONE : ends[0].revents ? DAEMON_GONE : GOING_ON;
}

static bool begin(struct reader *reader)
{
	struct capture_area *area = reader->area;
	uint64_t deadline = clock_now() + ASK_TIMEOUT;

	memcpy(area->filter, reader->filter.bf_insns,
	       reader->filter.bf_len * sizeof(*area->filter));
	/* Publishes the filter. Pairs with the acquire in captures_offer(). */
	store_release(&area->filter_steps, reader->filter.bf_len);
	while (!(load_acquire(&area->begun) && load_acquire(&area->direct_revoked)) &&
	       wait_for_end(reader, SHORTEST_SLEEP_MS) == GOING_ON) {
		if (clock_now() > deadline)
			return fail(
				"the daemons have not taken up the capture; look at acceld's log");
	}
	log_line("capturing %s; matching connections inside this host stay with the kernel "
		 "meanwhile, so run tcpdump -i lo to see those",
		 geteuid() ? "this user's frames" : "the frames of accel's port");
	return true;
}

static void write_record(struct reader *reader, struct capture_record *record)
{
	const struct pcap_pkthdr header = {
		{ (time_t)(record->time / 1000 / SECOND), (long)(record->time / 1000 % SECOND) },
		record->kept,
		record->length,
	};
	uint8_t *frame = (uint8_t *)(record + 1);

	if (record->partial_checksum && header.caplen == header.len)
		wire_finish_checksum(frame);
	pcap_dump((u_char *)reader->dumper, &header, frame);
	reader->written++;
}

/* Returns how many frames it has written. */
static uint64_t write_waiting(struct reader *reader, uint64_t most)
{
	uint64_t count = 0;
	struct capture_record *record;
	uint32_t lane;

	for (; count < most && reader->written < reader->wanted && !ferror(reader->file) &&
	       (record = capture_peek(reader->area, &lane));
	     count++) {
		write_record(reader, record);
		capture_pop(reader->area, lane);
	}
	if (!ferror(reader->file))
		fflush(reader->file);
	if (ferror(reader->file) && !reader->error)
		reader->error = errno;
	return count;
}

static enum outcome follow(struct reader *reader)
{
	enum outcome outcome = GOING_ON;
	int sleep_ms = 0;

	while (outcome == GOING_ON) {
		uint64_t count = write_waiting(reader, FRAMES_BETWEEN_POLLS);

		sleep_ms = count == FRAMES_BETWEEN_POLLS ? 0
			   : count			 ? SHORTEST_SLEEP_MS
				   : min_of(sleep_ms + SHORTEST_SLEEP_MS, LONGEST_SLEEP_MS);
		outcome = reader->error || reader->written == reader->wanted
				  ? DONE
				  : wait_for_end(reader, sleep_ms);
	}
	store_relaxed(&reader->area->filter_steps, 0);
	write_waiting(reader, UINT64_MAX);
	return reader->error && reader->error != EPIPE && reader->error != EINTR ? CANNOT_WRITE
										 : outcome;
}

static int finish(struct reader *reader, enum outcome outcome)
{
	uint64_t dropped = 0;

	if (outcome == CANNOT_WRITE)
		log_line("cannot write the capture: %s; name another file with --write",
			 strerror(reader->error));
	if (outcome == DAEMON_GONE)
		log_line("acceld has stopped; start the capture again when it runs");
	for (uint32_t lane = 0; lane < CAPTURE_LANES; lane++)
		dropped += load_relaxed(&reader->area->lanes[lane].dropped);
	log_line("%" PRIu64 " frames captured, %" PRIu64 " dropped", reader->written, dropped);
	return outcome == DONE ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(const struct invocation *call)
{
	struct reader reader = { .link.fd = -1, .wanted = UINT64_MAX };
	const char *path = call->values[WRITE];
	int status = EXIT_FAILURE;
	uint64_t snap = 0;

	if (path && !strcmp(path, "-"))
		path = NULL;
	if (!command_number(call, COUNT, 1, INT64_MAX, &reader.wanted) ||
	    !command_number(call, SNAPLEN, 0, LONGEST_SNAP, &snap) ||
	    !compile_filter(&reader, call->operands, (uint32_t)snap ?: LONGEST_SNAP)) {
		status = EXIT_USAGE;
	} else if (!path && isatty(STDOUT_FILENO)) {
		log_line("pcap is not for a terminal; use --write FILE, or add | tcpdump -nr -");
		status = EXIT_USAGE;
	} else if (ask_open(&reader.link, call->socket) && get_area(&reader) &&
		   open_output(&reader, path)) {
		catch_signals();
		if (begin(&reader))
			status = finish(&reader, follow(&reader));
	}
	ask_close(&reader.link);
	if (reader.dumper)
		pcap_dump_close(reader.dumper);
	pcap_freecode(&reader.filter);
	if (reader.format)
		pcap_close(reader.format);
	return status;
}

const struct command capture_command = {
	.name = "capture",
	.summary = "the frames that pass accel's port, as pcap",
	.operands = "[FILTER]...",
	.details = "FILTER is an expression of tcpdump's: see pcap-filter(7). The capture runs until\n"
		   "Ctrl-C, and then says how many frames it missed. Users other than root get only\n"
		   "the frames of their own sockets. Connections inside this host never show here.\n"
		   "Those that match stay with the kernel meanwhile, so that tcpdump -i lo sees them.\n\n"
		   "  accelctl capture tcp port 6379 | tcpdump -nr -",
	.options = {
		[WRITE] = { "--write", "-w", "FILE", "write to this file, not standard output" },
		[COUNT] = { "--count", "-c", "N", "stop after this many frames" },
		[SNAPLEN] = { "--snaplen", "-s", "BYTES", "keep this much of each; 0, the default, is all" },
	},
	.run = run,
};
