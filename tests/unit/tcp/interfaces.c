/* Jumbo frames, coalesced segments, and a host with several interfaces. */
#include <stdlib.h>

#include "common/wire/headers.h"
#include "tests/unit/rig/scene.h"

#define JUMBO_MTU 9001
#define JUMBO_PAYLOAD (JUMBO_MTU - IPV4_BYTES - TCP_BYTES - TIMESTAMP_BYTES)
#define JUMBO_OPTION_BYTES 8u
#define SECOND_INTERFACE 5

static void establish_with_mtu(uint32_t mtu)
{
	scene.host->mtu = mtu;
	scene.peer.mss = (uint16_t)(mtu - IPV4_BYTES - TCP_BYTES);
	scene_establish();
}

TEST_IN(closed, segments_fill_a_jumbo_mtu_in_both_directions)
{
	establish_with_mtu(JUMBO_MTU);
	assert_int_equal(scene.peer.last.mss, JUMBO_MTU - IPV4_BYTES - TCP_BYTES);

	/* The segments in the middle are written from a template. */
	sock_write(scene.sock, 5 * JUMBO_PAYLOAD + 10);
	for (uint32_t i = 0; i < 5; i++)
		EXPECT(ACK, 1 + i * JUMBO_PAYLOAD, 1, JUMBO_PAYLOAD);
	EXPECT(ACK, 1 + 5 * JUMBO_PAYLOAD, 1, 10);
	SEND(ACK, 1, 11 + 5 * JUMBO_PAYLOAD, JUMBO_PAYLOAD);
	assert_int_equal(sock_read(scene.sock, MIB), JUMBO_PAYLOAD);
}

TEST_IN(closed, a_larger_mtu_than_the_limit_gives_segments_of_the_limit)
{
	const uint32_t payload = MTU_MAX - IPV4_BYTES - TCP_BYTES - TIMESTAMP_BYTES;

	establish_with_mtu(UINT16_MAX);
	sock_write(scene.sock, payload + 1);
	EXPECT(ACK, 1, 1, payload);
	EXPECT(ACK, 1 + payload, 1, 1);
}

/* Builds the peer's first @length bytes as one frame, as GRO would. The caller frees it. */
static struct rx_frame coalesce(uint32_t length, uint8_t flags)
{
	uint8_t *bytes = malloc(FRAME_MAX + length);
	struct frame headers;

	require(bytes);
	peer_build(&scene.peer, (struct step){ flags, 1, 1 }, &headers);
	memcpy(bytes, headers.bytes, headers.length);
	wire_renumber(bytes, scene.peer.isn + 1, length);
	memcpy(bytes + headers.length, pattern_at(scene.peer.tuple.local_port, 0),
	       min_of(length, (uint32_t)PATTERN_BYTES));
	return (struct rx_frame){ bytes, headers.length + length, CHECKSUM_VERIFIED };
}

TEST_IN(established, a_coalesced_segment_is_taken_whole_and_acknowledged_at_once)
{
	const struct rx_frame frame = coalesce(65000, ACK);

	host_receive(scene.host, &frame, 1);
	EXPECT(ACK, 1, 65001);
	assert_int_equal(sock_read(scene.sock, MIB), 65000);
	free((void *)frame.bytes);
}

/* The mock kernel refuses the hand-back for which URG asks, so the frame visits acceld. */
TEST_IN(established, a_coalesced_segment_comes_back_whole_from_the_slow_path)
{
	const struct rx_frame frame = coalesce(65000, ACK | SEG_URG);

	host_receive(scene.host, &frame, 1);
	assert_stat(hand_back_failures, 1);
	assert_int_equal(sock_read(scene.sock, MIB), 65000);
	host_discard_frames(scene.host);
	free((void *)frame.bytes);
}

static void expect_payload(const uint8_t *frame, uint32_t length, uint32_t payload)
{
	struct segment segment;

	require(wire_parse(frame, length, NULL, CHECKSUM_VERIFIED, &segment) == WIRE_TCP);
	assert_int_equal(segment.length, payload);
	assert_ptr_equal(segment.payload + payload, frame + length);
	assert_int_equal(segment.seq, scene.peer.isn + 1);
}

TEST_IN(closed, only_a_packet_too_long_for_its_length_field_may_leave_that_zero)
{
	const struct rx_frame frame = coalesce(200000, ACK);
	struct segment segment;

	((struct ipv4_header *)(frame.bytes + ETHERNET_BYTES))->length = 0;
	expect_payload(frame.bytes, frame.length, 200000);
	assert_int_equal(wire_parse(frame.bytes, ETHERNET_BYTES + UINT16_MAX, NULL,
				    CHECKSUM_VERIFIED, &segment),
			 WIRE_MALFORMED);
	free((void *)frame.bytes);
}

TEST_IN(closed, big_tcp_over_ipv6_is_read_with_or_without_its_option)
{
	struct ipv6_header *ip;
	struct rx_frame frame;
	uint8_t *option;

	host_use_ipv6(scene.host);
	scene.peer = peer_make(scene.host, CLIENT_PORT, SERVER_PORT);
	frame = coalesce(200000, ACK);
	ip = (struct ipv6_header *)(frame.bytes + ETHERNET_BYTES);
	ip->length = 0;
	expect_payload(frame.bytes, frame.length, 200000);

	option = (uint8_t *)(ip + 1);
	memmove(option + JUMBO_OPTION_BYTES, option, TCP_BYTES + TIMESTAMP_BYTES);
	option[0] = IPPROTO_TCP;
	ip->protocol = IPPROTO_HOPOPTS;
	expect_payload(frame.bytes, frame.length + JUMBO_OPTION_BYTES, 200000);
	free((void *)frame.bytes);
}

static int in_second_interface(void **state)
{
	in_closed(state);
	scene.host->shm->interfaces[SECOND_INTERFACE].mac = station_mac(77);
	scene.host->detour =
		(struct route){ ROUTE_NETDEV, scene.host->address, scene.peer.tuple.local,
				NETDEV_MTU, .interface = SECOND_INTERFACE };
	scene_establish();
	return 0;
}

static void expect_frames_by_second_interface(uint32_t count)
{
	const struct mac source = station_mac(77);

	host_run(scene.host);
	assert_int_equal(scene.host->sent_count, count);
	list_for_each(frame, &scene.host->sent, struct frame, link) {
		assert_int_equal(frame->interface, SECOND_INTERFACE);
		assert_memory_equal(frame->bytes + sizeof(source), &source, sizeof(source));
	}
	host_discard_frames(scene.host);
}

TEST_IN(second_interface, both_daemons_send_by_the_connections_interface)
{
	sock_write(scene.sock, 5 * MSS);
	expect_frames_by_second_interface(5);
	SEND(SYN, 9999);
	expect_frames_by_second_interface(1);
}

TEST_IN(second_interface, a_neighbour_of_the_same_address_elsewhere_is_another)
{
	const struct mac other = station_mac(99), peer = station_mac(PEER_STATION);
	const struct frame *frame;

	stack_neighbour(&scene.host->stack, 0, &scene.peer.tuple.local, &other);
	sock_write(scene.sock, 1);
	host_run(scene.host);
	frame = list_first(&scene.host->sent, struct frame, link);
	require(frame);
	assert_memory_equal(frame->bytes, &peer, sizeof(peer));
	host_discard_frames(scene.host);
}

TEST_IN(second_interface, a_route_by_another_of_accels_interfaces_hands_it_back)
{
	scene.host->kernel_rebuilds = true;
	stack_routes_changed(&scene.host->stack);
	assert_stat(handed_back_route, 0);
	scene.host->detour.interface = 0;
	stack_routes_changed(&scene.host->stack);
	assert_stat(handed_back_route, 1);
}
