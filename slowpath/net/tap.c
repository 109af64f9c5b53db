/* tap_ops: the kernel sends and receives through a tap, on a device that DPDK owns. */
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/net/netdev.h"
#include "slowpath/util/sockets.h"

#define FRAMES_PER_ROUND 128
#define MEMIF_DEFAULT_SOCKET "/run/memif.sock"

static void on_frames(struct watch *watch)
{
	struct stack *stack = container_of(watch, struct netdev, tap.watch)->stack;
	struct ring *ring = &stack->shm->outgoing;
	struct stats *stats = stack->stats;
	uint8_t frame[JUMBO_FRAME_MAX + 1];
	ssize_t length;

	for (int i = 0;
	     i < FRAMES_PER_ROUND && (length = read(watch->fd, frame, sizeof(frame))) > 0; i++) {
		stat_add(stats, frames_from_kernel, 1);
		if (length > JUMBO_FRAME_MAX)
			stat_add(stats, dropped_too_long, 1);
		else if (!ring_push(ring, frame, (uint32_t)length))
			stat_add(stats, dropped_queue_full, 1);
		stack->fast_path_needed = true;
	}
}

/* Opens the tap @name, and makes it if need be. Returns its descriptor, or -1 after logging why. */
static int tap_attach(struct netlink *rtnetlink, const char name[IFNAMSIZ], struct link_info *link)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };
	int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC | O_NONBLOCK);
	const char *remedy = "the name is taken, so choose another with --tap";

	memcpy(request.ifr_name, name, IFNAMSIZ);
	if (fd >= 0 && !ioctl(fd, TUNSETIFF, &request) && link_get(rtnetlink, 0, name, link))
		return fd;
	if (errno == EPERM || errno == EACCES)
		remedy = "run acceld as root, or give it CAP_NET_ADMIN and access to /dev/net/tun";
	else if (fd < 0)
		remedy = "load the tun module, and make /dev/net/tun available";
	log_line("cannot open the tap %s: %s; %s", name, strerror(errno), remedy);
	if (fd >= 0)
		close(fd);
	return -1;
}

static bool tap_open(struct netdev *netdev)
{
	int fd = tap_attach(&netdev->netns->rtnetlink, netdev->interfaces[0].link.name,
			    &netdev->tap.link);

	if (fd < 0)
		return false;
	netdev->interfaces[0].link = netdev->tap.link;
	netdev->stack->shm->interfaces[0].has_ethernet = true;
	return loop_add(&netdev->tap.watch, fd, on_frames) ||
	       fail("cannot watch the tap: %s; check acceld's limits", strerror(errno));
}

static bool is_memif(const struct netdev *netdev)
{
	return !strncmp(netdev->devargs, "net_memif", strlen("net_memif"));
}

/* A memif server that was killed, or has dropped its privileges, leaves its socket file behind. */
static void remove_stale_memif_socket(struct netdev *netdev)
{
	const char *devargs = netdev->devargs, *given = strstr(devargs, ",socket=");
	struct sockaddr_un address = { AF_UNIX, MEMIF_DEFAULT_SOCKET };

	if (!is_memif(netdev) || !strstr(devargs, "role=server") ||
	    !strstr(devargs, "socket-abstract=no"))
		return;
	if (given) {
		given += strlen(",socket=");
		snprintf(address.sun_path, sizeof(address.sun_path), "%.*s",
			 (int)strcspn(given, ","), given);
	}
	remove_stale_socket(&address);
}

/*
 * Whether acceld chooses the MAC address. By default memif picks a new one at each start, which no
 * neighbour would know.
 */
static bool gives_address(const struct netdev *netdev)
{
	return is_memif(netdev) && !strstr(netdev->devargs, ",mac=");
}

static void tap_prepare(struct netdev *netdev, char devargs[LINK_TEXT_MAX])
{
	const uint8_t *mac = netdev->tap.link.mac.bytes;
	int length = snprintf(devargs, LINK_TEXT_MAX, "%s", netdev->devargs);

	if (gives_address(netdev))
		snprintf(devargs + length, LINK_TEXT_MAX - (size_t)length,
			 ",mac=%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
			 mac[4], mac[5]);
	remove_stale_memif_socket(netdev);
}

/* Only now does the tap become permanent, so that a failed start leaves none. */
static bool tap_started(struct netdev *netdev)
{
	bool same_address = !memcmp(&netdev->tap.link.mac, &netdev->stack->shm->interfaces[0].mac,
				    sizeof(netdev->tap.link.mac));

	/* One argument that memif does not know makes it ignore them all, in silence. */
	if (gives_address(netdev) && !same_address)
		return fail("memif ignored the arguments in '%s'; check how their names are spelt",
			    netdev->devargs);
	if (netdev->tap.is_set_up && same_address)
		return true;
	netdev->tap.link.mac = netdev->stack->shm->interfaces[0].mac;
	netdev->tap.link.mtu = min_of(netdev->interfaces[0].link.mtu, netdev->stack->shm->port_mtu);
	netdev->tap.is_set_up = link_bring_up(&netdev->netns->rtnetlink, &netdev->tap.link) &&
				!ioctl(netdev->tap.watch.fd, TUNSETPERSIST, 1);
	return netdev->tap.is_set_up ||
	       fail("cannot set up the tap %s: %s; give acceld CAP_NET_ADMIN",
		    netdev->interfaces[0].link.name, strerror(errno));
}

/* With a larger MTU than the port's, the kernel would ask its peers for segments that never come.
 */
static void tap_follow(struct netdev *netdev, uint32_t place, bool filters UNUSED)
{
	struct link_info *link = &netdev->interfaces[place].link;
	uint32_t most = netdev->stack->shm->port_mtu;

	if (!netdev->tap.is_set_up || link->mtu <= most || !link->running)
		return;
	log_line("the port takes an MTU of at most %u; giving that to %s", most, link->name);
	link->mtu = most;
	link_bring_up(&netdev->netns->rtnetlink, link);
}

static bool tap_write(struct netdev *netdev, uint32_t interface UNUSED, const uint8_t *frame,
		      uint32_t length)
{
	return write(netdev->tap.watch.fd, frame, length) > 0;
}

const struct netdev_ops tap_ops = {
	.open = tap_open,
	.prepare = tap_prepare,
	.started = tap_started,
	.close = remove_stale_memif_socket,
	.follow = tap_follow,
	.to_kernel = tap_write,
};
