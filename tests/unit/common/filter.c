/* The interpreter of captures' filters, with libpcap's own as the oracle. */
#include "common/wire/filter.h"

#include <pcap/pcap.h>
#include <stdlib.h>

#include "tests/unit/rig/host.h"

#define SNAP 96

static const char *const expressions[] = {
	"tcp port 80",
	"ip6 and dst port 81",
	"src host 198.18.0.1 and not port 82",
	"net 2001:db8::/32",
	"portrange 81-82",
	"tcp[tcpflags] & (tcp-syn|tcp-fin) != 0",
	"greater 100",
	"ip[2:2] - ((ip[0] & 0xf) << 2) - ((tcp[12] & 0xf0) >> 2) > 20",
	"tcp[4:4] % 7 >= tcp[8:4] / 1000000000",
	"(tcp[4] * tcp[5] + tcp[6]) ^ (tcp[7] | 3) > 9000",
	"tcp[4] / (tcp[5] & 1) > 0",
	"tcp[4] % (tcp[5] & 3) = 1",
	"tcp[4:4] << (tcp[8] & 63) > tcp[4:4] >> (tcp[9] & 63)",
	"-tcp[4] & 3 = 1",
	"ether[tcp[4]] != 0",
};

static void random_frame(uint64_t *seed, struct frame *frame)
{
	static const uint8_t payload[200] = { 1, 2, 3 };
	const struct mac mac = station_mac(1);
	struct segment segment = {
		.tuple = { station_address(1 + random_below(seed, 2)), station_address(3),
			   htons(80 + random_below(seed, 4)), htons(80 + random_below(seed, 4)) },
		.seq = (uint32_t)random_next(seed),
		.ack = (uint32_t)random_next(seed),
		.flags = (uint8_t)random_next(seed),
		.length = random_below(seed, sizeof(payload)),
		.payload = payload,
	};

	if (random_chance(seed, 30))
		segment.tuple.local.words[0] = segment.tuple.remote.words[0] = htonl(0x20010db8);
	frame_build(frame, &mac, &segment);
	if (random_chance(seed, 20))
		frame->length = 1 + random_below(seed, frame->length);
}

/*
 * Runs the filter on a copy of exactly the frame's size, so that the sanitizers see a read beyond
 * it.
 */
static uint32_t run(const void *code, uint32_t steps, const struct frame *frame)
{
	uint8_t *copy = malloc(frame->length);
	uint32_t result;

	require(copy);
	result = filter_run(code, steps, memcpy(copy, frame->bytes, frame->length), frame->length);
	free(copy);
	return result;
}

TEST(it_agrees_with_libpcap)
{
	pcap_t *format = pcap_open_dead(DLT_EN10MB, SNAP);
	uint64_t seed = 1;

	for (size_t i = 0; i < 2 * ARRAY_SIZE(expressions); i++) {
		const uint32_t frames = 1000;
		struct bpf_program program;
		uint32_t matches = 0;

		assert_int_equal(pcap_compile(format, &program, expressions[i / 2], (int)(i % 2),
					      PCAP_NETMASK_UNKNOWN),
				 0);
		for (uint32_t nth = 0; nth < frames; nth++) {
			struct pcap_pkthdr header;
			struct frame frame;
			uint32_t kept;

			random_frame(&seed, &frame);
			header =
				(struct pcap_pkthdr){ .caplen = frame.length, .len = frame.length };
			kept = run(program.bf_insns, program.bf_len, &frame);
			assert_int_equal(kept, pcap_offline_filter(&program, &header, frame.bytes));
			matches += kept == SNAP;
		}
		assert_in_range(matches, 1, frames - 1);
		pcap_freecode(&program);
	}
	pcap_close(format);
}

TEST(a_step_that_is_not_valid_matches_nothing)
{
	const struct sock_filter steps[] = {
		BPF_STMT(BPF_JMP | BPF_JA, UINT32_MAX),
		BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 1, 1),
		BPF_STMT(BPF_ST, BPF_MEMWORDS),
		BPF_STMT(BPF_LD | BPF_MEM, BPF_MEMWORDS),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, UINT32_MAX - 1),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 57),
		BPF_STMT(BPF_ALU | BPF_DIV, 0),
		BPF_STMT(BPF_ALU | BPF_MOD | BPF_X, 0),
	};
	struct sock_filter code[] = { BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 56),
				      BPF_STMT(BPF_RET, 9) };
	const struct frame frame = { .length = 60 };

	assert_int_equal(run(code, 2, &frame), 9);
	assert_int_equal(run(code, 1, &frame), 0);
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		code[0] = steps[i];
		assert_int_equal(run(code, 2, &frame), 0);
	}
}

TEST(noise_ends_and_stays_inside_the_frame)
{
	uint32_t matches = 0;
	uint64_t seed = 2;

	for (int round = 0; round < 50000; round++) {
		struct sock_filter code[8];
		struct frame frame;

		random_frame(&seed, &frame);
		for (size_t i = 0; i < ARRAY_SIZE(code); i++)
			code[i] = (struct sock_filter){ random_below(&seed, 256),
							random_below(&seed, 3),
							random_below(&seed, 3),
							random_below(&seed, 80) - 8 };
		matches += run(code, ARRAY_SIZE(code), &frame) != 0;
	}
	assert_true(matches > 1000);
}
