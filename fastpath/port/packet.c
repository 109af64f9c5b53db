/*
 * Sends through a packet socket when AF_XDP is in copy mode, where it passes each frame through the
 * driver separately. The packet socket takes many segments as one TSO frame, which the device cuts
 * up, or else the kernel's GSO. All frames then go this way, so that they keep their order.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <linux/if_xdp.h>
#include <linux/virtio_net.h>
#include <rte_mbuf.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/wire/headers.h"
#include "common/wire/tso.h"
#include "fastpath/port/netdev.h"

/* The socket's send buffer. With this much queued on the interface, the device counts as full. */
#define QUEUE_BYTES MIB

/* The most iovecs for one burst: virtio headers, packet headers, and each frame's payload. */
#define MOST_PARTS (3 * BURST)

struct packet {
	struct virtio_net_hdr offload;
	struct tso_frame tso;
	uint32_t frames;
};

static bool is_zero_copy(int xdp_socket)
{
	struct xdp_options options = { 0 };
	socklen_t size = sizeof(options);

	getsockopt(xdp_socket, SOL_XDP, XDP_OPTIONS, &options, &size);
	return options.flags & XDP_OPTIONS_ZEROCOPY;
}

static bool set_option(int fd, int level, int name, int value)
{
	return !setsockopt(fd, level, name, &value, sizeof(value));
}

/*
 * Locks a filter that drops all input onto the socket. It takes no privilege to bind the socket
 * again, so a compromised fast path could otherwise read any interface.
 */
static bool drop_all_input(int fd)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	const struct sock_fprog filter = { 1, &drop };

	return !setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) &&
	       set_option(fd, SOL_SOCKET, SO_LOCK_FILTER, 1);
}

void packet_open(struct netdev *netdev)
{
	const struct sockaddr_ll address = { .sll_family = AF_PACKET,
					     .sll_ifindex = (int)netdev->interface };
	int fd;

	if (!netdev->is_xdp || !netdev->wake_count || is_zero_copy(netdev->wake_fds[0]))
		return;
	fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd < 0)
		return;
	if (!drop_all_input(fd) || !set_option(fd, SOL_PACKET, PACKET_VNET_HDR, 1) ||
	    bind(fd, (const struct sockaddr *)&address, sizeof(address))) {
		close(fd);
		return;
	}
	set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, QUEUE_BYTES);
	netdev->packet_socket = fd;
	netdev->tx_checksums = true;
}

static struct iovec part_from(const struct rte_mbuf *buffer, uint32_t offset)
{
	return (struct iovec){ rte_pktmbuf_mtod(buffer, uint8_t *) + offset,
			       buffer->data_len - offset };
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

/*
 * Makes one message of the first one or more of @buffers. Returns how many of @parts it has filled.
 */
static uint32_t pack(struct packet *packet, struct rte_mbuf **buffers, uint32_t count,
		     struct iovec *parts)
{
	struct tso_frame *tso = &packet->tso;
	uint32_t taken;

	packet->offload = (struct virtio_net_hdr){ 0 };
	packet->frames = 1;
	parts[0] = (struct iovec){ &packet->offload, sizeof(packet->offload) };
	parts[1] = part_from(buffers[0], 0);
	if (!mbuf_has_partial_checksum(buffers[0]))
		return 2;
	packet->frames = taken = tso_gather(tso, buffers, count);
	describe(packet);
	if (taken == 1)
		return 2;
	parts[1] = (struct iovec){ tso->headers, tso->payload_offset };
	for (uint32_t i = 0; i < taken; i++)
		parts[2 + i] = part_from(buffers[i], tso->payload_offset);
	return 2 + taken;
}

uint32_t packet_send(struct nic_queues *queues, struct rte_mbuf **buffers, uint32_t count)
{
	struct packet packets[BURST];
	struct mmsghdr messages[BURST];
	struct iovec parts[MOST_PARTS], *part = parts;
	uint32_t total = 0, done = 0, taken = 0;

	for (uint32_t at = 0; at < count; at += packets[total++].frames) {
		uint32_t used = pack(&packets[total], buffers + at, count - at, part);

		messages[total].msg_hdr = (struct msghdr){ .msg_iov = part, .msg_iovlen = used };
		part += used;
	}
	while (done < total) {
		int sent =
			sendmmsg(queues->netdev->packet_socket, messages + done, total - done, 0);

		if (sent < 0 && errno == EAGAIN)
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
	rte_pktmbuf_free_bulk(buffers, taken);
	return taken;
}
