/*
 * Sends on shared interfaces through packet sockets, one for each. The frames pass the interface's
 * egress filters and its qdisc, as the kernel's own do. Many segments go as one TSO frame, which
 * the device cuts up, or else the kernel's GSO.
 *
 * AF_XDP in copy mode sends this way too, since it would pass each frame through the driver alone.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/virtio_net.h>
#include <sys/socket.h>

#include "common/wire/headers.h"
#include "common/wire/tso.h"
#include "fastpath/port/netdev.h"

/* A socket's send buffer. With this much queued on the interface, the device counts as full. */
#define QUEUE_BYTES MIB

/* The most iovecs for one burst: virtio headers, packet headers, and each frame's payload. */
#define MOST_PARTS (3 * BURST)

struct packet {
	/* The kernel wants room for the device's hardware address, which may be an IPv6 address. */
	struct {
		struct sockaddr_ll link;
		uint8_t room[8];
	} to;
	struct virtio_net_hdr offload;
	struct tso_frame tso;
	uint32_t frames;
};

static bool set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

/*
 * Locks a filter that drops all input onto the socket. It takes no privilege to bind the socket,
 * so a compromised fast path could otherwise read any interface.
 */
static bool drop_all_input(int fd)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	const struct sock_fprog filter = { 1, &drop };

	return !setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) &&
	       set_option(fd, SOL_SOCKET, SO_LOCK_FILTER, 1);
}

/*
 * Without Ethernet only SOCK_DGRAM puts the IP header where every kind of tunnel expects it, and
 * such a socket has no offloads.
 */
static int open_socket(bool has_ethernet)
{
	int fd = socket(AF_PACKET,
			(has_ethernet ? SOCK_RAW : SOCK_DGRAM) | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0 || !drop_all_input(fd) ||
	    (has_ethernet && !set_option(fd, SOL_PACKET, PACKET_VNET_HDR, 1)))
		return -1;
	set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, QUEUE_BYTES);
	return fd;
}

/* Nothing is closed on failure, because the process then ends. */
bool packet_open(struct netdev *netdev)
{
	for (uint32_t place = 0; place < netdev->shm->interface_count; place++) {
		netdev->packet_sockets[place] =
			open_socket(netdev->shm->interfaces[place].has_ethernet);
		if (netdev->packet_sockets[place] < 0)
			return false;
	}
	netdev->has_packet_sockets = netdev->tx_checksums = true;
	return true;
}

static struct iovec part_from(const struct tx_frame *frame, uint32_t offset)
{
	return (struct iovec){ frame->bytes + offset, frame->length - offset };
}

static void describe(struct packet *packet)
{
	const struct tso_frame *tso = &packet->tso;
	struct virtio_net_hdr *offload = &packet->offload;

	offload->flags = VIRTIO_NET_HDR_F_NEEDS_CSUM;
	offload->csum_start = (uint16_t)tso->tcp_offset;
	offload->csum_offset = offsetof(struct tcp_header, checksum);
	if (packet->frames == 1)
		return;
	offload->gso_type =
		wire_is_ipv6(tso->headers) ? VIRTIO_NET_HDR_GSO_TCPV6 : VIRTIO_NET_HDR_GSO_TCPV4;
	offload->gso_size = (uint16_t)tso->segment_size;
	offload->hdr_len = (uint16_t)tso->payload_offset;
}

/* Makes one message of the first one or more of @frames. Returns how many @parts it has filled. */
static uint32_t pack(struct packet *packet, const struct tx_frame *frames, uint32_t count,
		     struct iovec *parts)
{
	struct tso_frame *tso = &packet->tso;
	uint32_t taken = 1;

	packet->offload = (struct virtio_net_hdr){ 0 };
	parts[0] = (struct iovec){ &packet->offload, sizeof(packet->offload) };
	parts[1] = part_from(frames, 0);
	if (!frames->partial_checksum)
		return 2;
	tso_frame_begin(tso, frames->bytes, frames->length);
	while (taken < count && frames[taken].partial_checksum &&
	       tso_frame_extend(tso, frames[taken].bytes, frames[taken].length))
		taken++;
	tso_frame_end(tso);
	packet->frames = taken;
	describe(packet);
	if (taken == 1)
		return 2;
	parts[1] = (struct iovec){ tso->headers, tso->payload_offset };
	for (uint32_t i = 0; i < taken; i++)
		parts[2 + i] = part_from(&frames[i], tso->payload_offset);
	return 2 + taken;
}

/* As pack(), for an interface with no Ethernet header. */
static uint32_t pack_bare(struct tx_frame *frame, struct iovec *parts)
{
	if (frame->partial_checksum)
		wire_finish_checksum(frame->bytes);
	frame->partial_checksum = false;
	parts[0] = part_from(frame, ETHERNET_BYTES);
	return 1;
}

/* Sends @frames, which are all for one interface. Returns how many have left or were dropped. */
static uint32_t send_on_interface(struct nic_queues *queues, struct tx_frame *frames,
				  uint32_t count)
{
	const struct netdev *netdev = queues->netdev;
	const struct shm_interface *interface = &netdev->shm->interfaces[frames->interface];
	struct packet packets[BURST];
	struct mmsghdr messages[BURST];
	struct iovec parts[MOST_PARTS], *part = parts;
	uint32_t total = 0, done = 0, taken = 0;

	for (uint32_t at = 0; at < count; at += packets[total++].frames) {
		const struct ethernet_header *ethernet = (const void *)frames[at].bytes;
		struct packet *packet = &packets[total];
		uint32_t used;

		packet->to = (typeof(packet->to)){ { AF_PACKET, ethernet->type,
						     load_relaxed(&interface->index) } };
		packet->frames = 1;
		used = interface->has_ethernet ? pack(packet, frames + at, count - at, part)
					       : pack_bare(frames + at, part);
		messages[total].msg_hdr = (struct msghdr){ .msg_name = &packet->to,
							   .msg_namelen = sizeof(packet->to),
							   .msg_iov = part,
							   .msg_iovlen = used };
		part += used;
	}
	while (done < total) {
		int sent = sendmmsg(netdev->packet_sockets[frames->interface], messages + done,
				    total - done, 0);

		/* Waiting for one of several interfaces would hold up the others. */
		if (sent < 0 && errno == EAGAIN && netdev->shm->interface_count == 1)
			break;
		/* Any other error is a loss: the link is down, or a queue has overflowed. */
		if (sent < 0)
			stat_add(queues->stats, dropped_port_stalled, packets[done].frames);
		for (uint32_t end = done + (uint32_t)max_of(sent, 1); done < end; done++) {
			taken += packets[done].frames;
			if (packets[done].frames > 1)
				stat_add(queues->stats, tx_offloaded, packets[done].frames);
		}
	}
	return taken;
}

/* Returns how many of @frames have left or were dropped. */
static uint32_t send_frames(struct nic_queues *queues, struct tx_frame *frames, uint32_t count)
{
	uint32_t taken = 0, end = 0;

	while (taken == end && end < count) {
		while (end < count && frames[end].interface == frames[taken].interface)
			end++;
		taken += send_on_interface(queues, frames + taken, end - taken);
	}
	return taken;
}

/*
 * A socket has no buffers to offer, so the engine uses its own. Unsent frames stay there, and the
 * batch has no room until they have gone.
 */
void packet_flush(struct nic_queues *queues, struct tx_batch *batch, uint64_t now)
{
	if (batch->count) {
		queues->unsent_count = queues->batch_end = batch->count;
		queues->unsent_since = now;
		batch->count = 0;
	}
	if (queues->unsent_count) {
		uint32_t sent = send_frames(
			queues, batch->frames + queues->batch_end - queues->unsent_count,
			queues->unsent_count);

		stat_add(queues->stats, tx_packets, sent);
		queues->unsent_count -= sent;
		if (unlikely(queues->unsent_count) && nic_queues_have_stalled(queues, sent, now)) {
			stat_add(queues->stats, dropped_port_stalled, queues->unsent_count);
			queues->unsent_count = 0;
		}
	}
	batch->room = queues->unsent_count ? 0 : BURST;
	batch->capacity = 0;
}
