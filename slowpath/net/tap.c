/* The kernel's way onto a port that DPDK owns. */
#include "slowpath/net/tap.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/log.h"
#include "slowpath/daemon.h"
#include "slowpath/net/device.h"
#include "slowpath/util/loop.h"

#define FRAMES_PER_ROUND 128
#define MEMIF_DEFAULT_SOCKET "/run/memif.sock"

static struct watch tap;
static struct link_info tap_link;

static void on_frames(struct watch *watch)
{
	struct ring *ring = &acceld.shm->outgoing;
	struct stats *stats = acceld.stack.stats;
	uint8_t frame[FRAME_MAX + 1];
	ssize_t length;

	for (int i = 0;
	     i < FRAMES_PER_ROUND && (length = read(watch->fd, frame, sizeof(frame))) > 0; i++) {
		stat_add(stats, frames_from_kernel, 1);
		if (!ring_push(ring, frame, (uint32_t)length))
			stat_add(stats, dropped_queue_full, 1);
		acceld.stack.fast_path_needed = true;
	}
}

int tap_attach(char name[IFNAMSIZ], struct link_info *link)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI };
	int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC | O_NONBLOCK);
	const char *remedy = "the name is taken, so choose another with --tap";

	memcpy(request.ifr_name, name, IFNAMSIZ);
	if (fd >= 0 && !ioctl(fd, TUNSETIFF, &request) && link_get(request.ifr_name, link)) {
		memcpy(name, request.ifr_name, IFNAMSIZ);
		return fd;
	}
	if (errno == EPERM || errno == EACCES)
		remedy = "run acceld as root, or give it CAP_NET_ADMIN and access to /dev/net/tun";
	else if (fd < 0)
		remedy = "load the tun module, and make /dev/net/tun available";
	log_line("cannot open the tap %.*s: %s; %s", (int)strcspn(name, "%"), name, strerror(errno),
		 remedy);
	if (fd >= 0)
		close(fd);
	return -1;
}

static const char *tap_open(void)
{
	int fd = tap_attach(acceld.options.tap, &tap_link);

	if (fd < 0)
		return NULL;
	/* The port carries no more, whatever an earlier tap of this name was given. */
	tap_link.mtu = min_of(tap_link.mtu, NETDEV_MTU);
	if (loop_add(&tap, fd, on_frames))
		return acceld.options.tap;
	log_line("cannot watch the tap: %s; check acceld's limits", strerror(errno));
	return NULL;
}

static bool is_memif(void)
{
	return !strncmp(acceld.options.port, "net_memif", strlen("net_memif"));
}

/* A memif server that was killed, or has dropped its privileges, leaves its socket file behind. */
static void remove_stale_memif_socket(void)
{
	const char *devargs = acceld.options.port, *given = strstr(devargs, ",socket=");
	struct sockaddr_un address = { AF_UNIX, MEMIF_DEFAULT_SOCKET };

	if (!is_memif() || !strstr(devargs, "role=server") ||
	    !strstr(devargs, "socket-abstract=no"))
		return;
	if (given) {
		given += strlen(",socket=");
		snprintf(address.sun_path, sizeof(address.sun_path), "%.*s",
			 (int)strcspn(given, ","), given);
	}
	remove_stale_socket(&address);
}

/* Left to itself, memif picks a new address at each start, which no neighbour would know. */
static bool gives_address(void)
{
	return is_memif() && !strstr(acceld.options.port, ",mac=");
}

static void tap_prepare(char devargs[LINK_TEXT_MAX])
{
	const uint8_t *mac = tap_link.mac.bytes;
	int length = snprintf(devargs, LINK_TEXT_MAX, "%s", acceld.options.port);

	if (gives_address())
		snprintf(devargs + length, LINK_TEXT_MAX - (size_t)length,
			 ",mac=%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2], mac[3],
			 mac[4], mac[5]);
	remove_stale_memif_socket();
}

/* Only now does the tap become permanent, so that a failed start leaves none. */
static bool tap_started(void)
{
	static bool done;
	bool same_address = !memcmp(&tap_link.mac, &acceld.shm->mac, sizeof(tap_link.mac));

	/* One argument that memif does not know makes it ignore them all, in silence. */
	if (gives_address() && !same_address)
		return fail("memif ignored the arguments in '%s'; check how their names are spelt",
			    acceld.options.port);
	if (done && same_address)
		return true;
	tap_link.mac = acceld.shm->mac;
	done = link_bring_up(&tap_link) && !ioctl(tap.fd, TUNSETPERSIST, 1);
	return done || fail("cannot set up the tap %s: %s; give acceld CAP_NET_ADMIN",
			    acceld.options.tap, strerror(errno));
}

static bool tap_write(const uint8_t *frame, uint32_t length)
{
	return write(tap.fd, frame, length) > 0;
}

const struct device tap_device = {
	.open = tap_open,
	.prepare = tap_prepare,
	.started = tap_started,
	.close = remove_stale_memif_socket,
	.to_kernel = tap_write,
};
