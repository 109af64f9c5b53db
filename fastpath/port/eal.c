/* Starts DPDK's EAL with one network device, and with nothing shared with other DPDK programs. */
#include <ctype.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/topology.h"
#include "fastpath/port/netdev.h"

#define XDP_DRIVER "net_af_xdp"
#define MEMIF_DRIVER "net_memif"
#define PACKET_DRIVER "net_af_packet"

/* The af_packet driver assumes that frames fill each block of its rings exactly. */
#define JUMBO_BLOCK_PAGES 5
_Static_assert(JUMBO_BLOCK_PAGES * 4096 % JUMBO_ROOM == 0, "they do with any size of page");

/* DPDK explains a failure only in its log, of which the operator should get one line. */
static char first_complaint[200];

static ssize_t keep_complaint(void *cookie UNUSED, const char *text, size_t length)
{
	const char *newline = memchr(text, '\n', length);

	if (!first_complaint[0])
		snprintf(first_complaint, sizeof(first_complaint), "%.*s",
			 (int)(newline ? (size_t)(newline - text) : length), text);
	return (ssize_t)length;
}

bool netdev_fail(struct netdev *netdev, const char *format, ...)
{
	va_list arguments;
	size_t used;

	va_start(arguments, format);
	vsnprintf(netdev->error, sizeof(netdev->error), format, arguments);
	va_end(arguments);
	used = strlen(netdev->error);
	if (first_complaint[0])
		snprintf(netdev->error + used, sizeof(netdev->error) - used, " (DPDK: %s)",
			 first_complaint);
	return false;
}

static bool is_pci_address(const char *devargs)
{
	size_t name = strcspn(devargs, ",");

	return isxdigit((unsigned char)devargs[0]) && memchr(devargs, ':', name);
}

/*
 * The AF_XDP driver opens several queues only on a NIC whose ethtool channels are combined, but it
 * opens any single queue. So "net_af_xdp0,iface=IF,queue_count=N" becomes N DPDK ports.
 */
static int add_xdp_devices(struct netdev *netdev, const char *devargs, char **arguments)
{
	static char devices[NETDEV_QUEUES_MAX][64];
	const char *interface = strchr(devargs, ',') + 1;
	int count = 0;

	netdev->devices =
		(uint16_t)clamp(strtol(strrchr(devargs, '=') + 1, NULL, 10), 1, NETDEV_QUEUES_MAX);
	for (unsigned queue = 0; queue < netdev->devices; queue++) {
		snprintf(devices[queue], sizeof(devices[queue]),
			 XDP_DRIVER "%u,%.*s,start_queue=%u", queue, (int)strcspn(interface, ","),
			 interface, queue);
		arguments[count++] = "--vdev";
		arguments[count++] = devices[queue];
	}
	return count;
}

static bool is_of_driver(const char *devargs, const char *driver)
{
	return !strncmp(devargs, driver, strlen(driver));
}

/*
 * Chooses the sizes of a driver's own buffers, unless the user has. memif gets smaller ones, since
 * buffers that lie close together move between CPUs faster. Its two ends must agree on the size, so
 * it carries a jumbo frame in several.
 */
static char *with_defaults(struct netdev *netdev, const char *devargs)
{
	static char fuller[LINK_TEXT_MAX + 64];

	if (netdev->is_memif && !strstr(devargs, ",bsize=")) {
		/* The driver is fastest when our mbufs are the same size as its buffers. */
		netdev->small_buffers = true;
		snprintf(fuller, sizeof(fuller), "%s,bsize=%u", devargs, FRAME_MAX);
	} else if (netdev->jumbo_buffers && is_of_driver(devargs, PACKET_DRIVER) &&
		   !strstr(devargs, ",framesz=") && !strstr(devargs, ",blocksz=")) {
		snprintf(fuller, sizeof(fuller), "%s,blocksz=%d,framesz=%u", devargs,
			 JUMBO_BLOCK_PAGES * getpagesize(), JUMBO_ROOM);
	} else {
		return (char *)devargs;
	}
	return fuller;
}

static int add_devices(struct netdev *netdev, const char *devargs, char **arguments)
{
	int count = 0;

	netdev->devices = 1;
	netdev->is_pci = is_pci_address(devargs);
	netdev->is_xdp = is_of_driver(devargs, XDP_DRIVER);
	netdev->is_memif = is_of_driver(devargs, MEMIF_DRIVER);
	netdev->jumbo_buffers = netdev_needs_jumbo_buffers(netdev);
	if (!netdev->is_pci)
		arguments[count++] = "--no-pci";
	if (netdev->is_xdp)
		return count + add_xdp_devices(netdev, devargs, arguments + count);
	arguments[count++] = netdev->is_pci ? "--allow" : "--vdev";
	arguments[count++] = with_defaults(netdev, devargs);
	return count;
}

bool eal_start(struct netdev *netdev, const char *devargs, uint32_t cores)
{
	char *arguments[16 + 2 * NETDEV_QUEUES_MAX], lcores[32], memory[32];
	bool verbose = getenv("ACCEL_DPDK_LOG");
	cpu_set_t allowed;
	int count = 0;
	long mib;

	if (!verbose)
		rte_openlog_stream(
			fopencookie(NULL, "w", (cookie_io_functions_t){ .write = keep_complaint }));
	sched_getaffinity(0, sizeof(allowed), &allowed);
	snprintf(lcores, sizeof(lcores), "--lcores=0@%d", sched_getcpu());

	arguments[count++] = "accel-fastpath";
	arguments[count++] = lcores;
	arguments[count++] = "--no-telemetry";
	arguments[count++] = verbose ? "--log-level=debug" : "--log-level=error";
	count += add_devices(netdev, devargs, arguments + count);
	mib = dpdk_memory_mib(netdev->is_xdp ? netdev->devices : 0);
	if (netdev->jumbo_buffers)
		mib = max_of(mib, buffers_jumbo_mib(cores));
	snprintf(memory, sizeof(memory), "-m%ld", mib);
	netdev->huge_pages = memory_has_huge_pages(mib);
	if (netdev->huge_pages) {
		arguments[count++] = "--in-memory";
	} else {
		arguments[count++] = "--no-huge";
		arguments[count++] = "--no-shconf";
		arguments[count++] = memory;
	}
	arguments[count] = NULL;

	if (rte_eal_init(count, arguments) < 0)
		return netdev_fail(
			netdev,
			"DPDK cannot start with '%s': %s; check the device's name and arguments",
			devargs, rte_strerror(rte_errno));
	/* DPDK has pinned this thread to one CPU. Let it run on all of the allowed CPUs again. */
	sched_setaffinity(0, sizeof(allowed), &allowed);
	return true;
}
