/* Opens the network device with the features that it offers: checksums, interrupts, queues. */
#include <dirent.h>
#include <linux/if_packet.h>
#include <linux/if_xdp.h>
#include <net/if.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fastpath/port/netdev.h"

#define DESCRIPTORS 1024
#define SPREAD_BY (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP)
/* The speed to assume for a device that reports none. */
#define USUAL_SPEED RTE_ETH_SPEED_NUM_10G
#define LINK_TIMEOUT SECOND

/* The largest MTU that the driver can be configured with. */
static uint32_t largest_mtu(const struct rte_eth_dev_info *info)
{
	uint32_t by_frame = info->max_rx_pktlen - RTE_ETHER_HDR_LEN - RTE_ETHER_CRC_LEN;

	/* A driver that sets no max_mtu leaves it at its type's maximum. */
	return clamp(info->max_mtu == UINT16_MAX ? by_frame : info->max_mtu, NETDEV_MTU, MTU_MAX);
}

static int configure(struct netdev *netdev, uint16_t id, const struct rte_eth_dev_info *info)
{
	const uint64_t rx_sums = RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | RTE_ETH_RX_OFFLOAD_TCP_CKSUM;
	struct rte_eth_conf conf = { .rxmode.mtu = NETDEV_MTU,
				     .intr_conf.rxq = netdev->interrupts };
	uint16_t rx_size = DESCRIPTORS, tx_size = DESCRIPTORS;
	unsigned node = (unsigned)memory_node();
	uint16_t queues = netdev->queues / netdev->devices;
	int result;

	if (netdev->jumbo_buffers)
		conf.rxmode.mtu = largest_mtu(info);
	netdev->rx_checksums = (info->rx_offload_capa & rx_sums) == rx_sums;
	netdev->tx_checksums = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_TCP_CKSUM;
	conf.rxmode.offloads = netdev->rx_checksums ? rx_sums : 0;
	conf.txmode.offloads = netdev->tx_checksums ? RTE_ETH_TX_OFFLOAD_TCP_CKSUM : 0;
	conf.txmode.offloads |= tso_offloads(netdev, info);
	if (queues > 1 && info->flow_type_rss_offloads & SPREAD_BY) {
		conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
		conf.rx_adv_conf.rss_conf.rss_hf = info->flow_type_rss_offloads & SPREAD_BY;
	}

	result = rte_eth_dev_configure(id, queues, queues, &conf);
	if (!result)
		result = rte_eth_dev_adjust_nb_rx_tx_desc(id, &rx_size, &tx_size);
	for (uint16_t queue = 0; !result && queue < queues; queue++) {
		result = rte_eth_rx_queue_setup(id, queue, rx_size, node, NULL, netdev->mbuf_pool);
		if (!result)
			result = rte_eth_tx_queue_setup(id, queue, tx_size, node, NULL);
	}
	return result;
}

static bool is_known(const struct netdev *netdev, int fd)
{
	for (uint32_t i = 0; i < netdev->wake_count; i++) {
		if (netdev->wake_fds[i] == fd)
			return true;
	}
	return false;
}

/*
 * Finds the sockets of the AF_XDP and AF_PACKET drivers, to sleep on. These drivers have no
 * interrupts and do not expose their sockets. Each DPDK port has made its sockets, in the order of
 * its queues, by the time that it is configured.
 */
static void find_sockets(struct netdev *netdev)
{
	DIR *directory = opendir("/proc/self/fd");
	struct dirent *entry;

	while (directory && (entry = readdir(directory)) && netdev->wake_count < netdev->queues) {
		int fd = (int)strtol(entry->d_name, NULL, 10), domain;
		socklen_t size = sizeof(domain);

		if (fd && !getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) &&
		    (domain == AF_XDP || domain == AF_PACKET) && !is_known(netdev, fd))
			netdev->wake_fds[netdev->wake_count++] = fd;
	}
	if (directory)
		closedir(directory);
}

static void find_interrupts(struct netdev *netdev)
{
	for (uint16_t queue = 0; netdev->interrupts && queue < netdev->queues; queue++) {
		int fd = rte_eth_dev_rx_intr_ctl_q_get_fd(netdev->id, queue);

		netdev->interrupts = fd >= 0 && !rte_eth_dev_rx_intr_disable(netdev->id, queue);
		if (netdev->interrupts && !is_known(netdev, fd))
			netdev->wake_fds[netdev->wake_count++] = fd;
	}
}

static int interface_flags(const struct netdev *netdev)
{
	struct ifreq request = { .ifr_flags = 0 };
	int fd = netdev->interface ? socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;

	if (fd < 0)
		return 0;
	if (if_indextoname(netdev->interface, request.ifr_name))
		ioctl(fd, SIOCGIFFLAGS, &request);
	close(fd);
	return request.ifr_flags;
}

static int start(struct netdev *netdev, uint64_t now)
{
	for (uint16_t id = netdev->id; id < netdev->id + netdev->devices; id++) {
		int result;

		/* Otherwise DPDK would take the kernel's interface out of promiscuous mode. */
		if (interface_flags(netdev) & IFF_PROMISC)
			rte_eth_promiscuous_enable(id);
		result = rte_eth_dev_start(id);
		if (result)
			return result;
	}
	netdev->started = true;
	netdev->started_at = now;
	/* The kernel behind the tap needs multicast, for IPv6 above all. */
	rte_eth_allmulticast_enable(netdev->id);
	find_interrupts(netdev);
	if (netdev->wake_count != netdev->queues) {
		netdev->wake_count = 0;
		netdev->interrupts = false;
	}
	return 0;
}

static int bring_up(struct netdev *netdev, const struct rte_eth_dev_info *info)
{
	int result = 0;

	for (uint16_t device = 0; !result && device < netdev->devices; device++) {
		result = configure(netdev, netdev->id + device, info);
		if (netdev->interface)
			find_sockets(netdev);
	}
	if (result)
		return result;
	result = start(netdev, clock_now());
	/* A memif client's server may start later, so netdev_watch_link() keeps trying. */
	return netdev->is_memif_client ? 0 : result;
}

/*
 * How many queues to use. The kernel spreads frames over all of a driver's sockets, so each must be
 * read. A NIC uses only as many queues as it is given, so one for each core is enough.
 */
static uint16_t count_queues(const struct netdev *netdev, const struct rte_eth_dev_info *info,
			     uint32_t cores)
{
	uint16_t offered = min_of(info->max_rx_queues, info->max_tx_queues);

	if (netdev->is_xdp)
		return netdev->devices;
	if (netdev->interface)
		return clamp(offered, 1, NETDEV_QUEUES_MAX);
	return info->flow_type_rss_offloads & SPREAD_BY ? clamp(offered, 1u, cores) : 1;
}

static bool is_zero_copy(int xdp_socket)
{
	struct xdp_options options = { 0 };
	socklen_t size = sizeof(options);

	getsockopt(xdp_socket, SOL_XDP, XDP_OPTIONS, &options, &size);
	return options.flags & XDP_OPTIONS_ZEROCOPY;
}

bool netdev_open(struct netdev *netdev, const char *devargs, struct daemon_shm *shm, uint32_t cores)
{
	struct rte_eth_dev_info info;
	int result;

	netdev->shm = shm;
	if (!eal_start(netdev, devargs, cores))
		return false;
	netdev->id = rte_eth_find_next(0);
	if (netdev->id == RTE_MAX_ETHPORTS || rte_eth_dev_info_get(netdev->id, &info))
		return netdev_fail(netdev, "DPDK found no port at '%s'; %s", devargs,
				   netdev->is_pci
					   ? "check the address, and bind the device to vfio-pci"
					   : "check the device's arguments");
	/*
	 * Check the driver: a NIC that the kernel drives too, such as mlx5, has an ifindex but no
	 * socket.
	 */
	if (netdev->is_xdp || !strcmp(info.driver_name, "net_af_packet"))
		netdev->interface = info.if_index;
	netdev->is_memif_client = netdev->is_memif && !strstr(devargs, "role=server");
	/* These drivers carry longer frames than they report. */
	shm->port_mtu = netdev->is_memif || netdev->interface ? MTU_MAX : largest_mtu(&info);
	netdev->interrupts = netdev->is_pci;
	netdev->queues = count_queues(netdev, &info, cores);
	if (!buffers_create(netdev, cores))
		return false;

	result = bring_up(netdev, &info);
	if (result && netdev->interrupts) {
		netdev->interrupts = false;
		result = bring_up(netdev, &info);
	}
	if (result)
		return netdev_fail(
			netdev, "cannot start the port '%s': %s; check that nothing else uses it",
			devargs, rte_strerror(abs(result)));
	/* If this fails, the driver sends. */
	if (netdev->is_xdp && netdev->wake_count && !is_zero_copy(netdev->wake_fds[0]))
		packet_open(netdev);
	if (!netdev->is_xdp)
		rte_eth_macaddr_get(netdev->id, (struct rte_ether_addr *)&shm->interfaces[0].mac);
	return true;
}

void netdev_close(struct netdev *netdev)
{
	for (uint16_t id = netdev->id; id < netdev->id + netdev->devices; id++) {
		if (netdev->started)
			rte_eth_dev_stop(id);
		rte_eth_dev_close(id);
	}
}

static bool serves_any_interface(const struct daemon_shm *shm)
{
	for (uint32_t place = 0; place < shm->interface_count; place++) {
		if (load_relaxed(&shm->interfaces[place].is_served))
			return true;
	}
	return false;
}

bool netdev_watch_link(struct netdev *netdev, uint64_t now)
{
	struct rte_eth_link link = { 0 };

	if (!netdev->started && start(netdev, now))
		return true;
	if (!netdev->has_rings)
		rte_eth_link_get_nowait(netdev->id, &link);
	/* Drivers that work through the kernel always report the link as up. */
	netdev->link_up = netdev->shm->shares_interfaces ? serves_any_interface(netdev->shm)
			  : netdev->interface		 ? interface_flags(netdev) & IFF_RUNNING
							 : link.link_status;
	if (netdev->queues > 1 && !netdev->has_packet_sockets)
		netdev->speed = link.link_speed && link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN
					? link.link_speed
					: USUAL_SPEED;
	if (!netdev->jumbo_buffers && netdev_needs_jumbo_buffers(netdev))
		return false;
	/*
	 * A memif client never reconnects by itself, and this process no longer has the privilege
	 * to open the socket again.
	 */
	return netdev->link_up || !netdev->is_memif_client ||
	       now - netdev->started_at < LINK_TIMEOUT;
}

/* The kernel keeps these counts for a driver that works through it, and DPDK reports only some. */
static uint64_t drops_of_socket(const struct netdev *netdev, int fd)
{
	struct xdp_statistics xdp = { 0 };
	struct tpacket_stats packet = { 0 };

	if (netdev->is_xdp)
		getsockopt(fd, SOL_XDP, XDP_STATISTICS, &xdp, &(socklen_t){ sizeof(xdp) });
	else
		getsockopt(fd, SOL_PACKET, PACKET_STATISTICS, &packet,
			   &(socklen_t){ sizeof(packet) });
	return xdp.rx_dropped + xdp.rx_ring_full + packet.tp_drops;
}

/* With rings it is acceld that has the count. */
void netdev_count_drops(struct netdev *netdev, struct stats *stats)
{
	struct rte_eth_stats device;
	uint64_t total = 0;

	if (netdev->has_rings || !netdev->started)
		return;
	for (uint32_t queue = 0; netdev->interface && queue < netdev->wake_count; queue++)
		total += drops_of_socket(netdev, netdev->wake_fds[queue]);
	if (!netdev->interface && !rte_eth_stats_get(netdev->id, &device))
		total = device.imissed + device.ierrors;
	stat_add(stats, dropped_port_full, total - min_of(total, netdev->drops_counted));
	/* A packet socket's count starts again from zero when it is read. */
	netdev->drops_counted = netdev->interface && !netdev->is_xdp ? 0 : total;
}
