#include "common/base/topology.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/sysfs.h"

static bool read_hex(const char **text, const char *followers, unsigned *value)
{
	size_t digits = strspn(*text, "0123456789abcdefABCDEF");

	/* strchr() also finds the end of @followers, which stands for the end of the text. */
	if (!digits || digits > 8 || !strchr(followers, (*text)[digits]))
		return false;
	*value = (unsigned)strtoul(*text, NULL, 16);
	*text += digits + !!(*text)[digits];
	return true;
}

/* DPDK also takes "3:00.0" and capitals. sysfs has only the form "0000:03:00.0". */
static void take_pci_address(struct placement *placement, const char *text)
{
	unsigned first, second, third, function;

	if (!read_hex(&text, ":", &first))
		return;
	if (!read_hex(&text, ":", &second)) {
		second = first;
		first = 0;
	}
	if (read_hex(&text, ".", &third) && read_hex(&text, ",/", &function))
		snprintf(placement->device, sizeof(placement->device), "%04x:%02x:%02x.%x", first,
			 second & 0xff, third & 0xff, function & 0xf);
}

/*
 * Finds the interface's PCI address: the last one in the path of its sysfs device. Earlier ones are
 * bridges, and a virtio NIC's own device is a child of the PCI function.
 */
static void find_pci_device(struct placement *placement, const char *root)
{
	char path[PATH_MAX];

	if (!realpath(PATH("%s/sys/class/net/%s/device", root, placement->interface), path))
		return;
	for (const char *slash = path; (slash = strchr(slash, '/')); slash++)
		take_pci_address(placement, slash + 1);
}

struct placement topology_locate(const char *root, const char *interface, const char *devargs)
{
	struct placement placement = { .node = NO_NODE };
	long node = NO_NODE;

	snprintf(placement.interface, sizeof(placement.interface), "%s", interface);
	if (interface[0])
		find_pci_device(&placement, root);
	else
		take_pci_address(&placement, devargs);
	if (placement.device[0])
		node = sysfs_number(
			PATH("%s/sys/bus/pci/devices/%s/numa_node", root, placement.device), node);
	else if (interface[0])
		node = sysfs_number(PATH("%s/sys/class/net/%s/device/numa_node", root, interface),
				    node);
	if (node >= 0 && node < CPU_SETSIZE) {
		placement.node = (int32_t)node;
		placement.node_cpus =
			sysfs_cpus(PATH("%s/sys/devices/system/node/node%ld/cpulist", root, node));
	}
	return placement;
}

cpu_set_t topology_near_cpus(const struct placement *placement, const cpu_set_t *allowed)
{
	cpu_set_t near = cpus_in_both(allowed, &placement->node_cpus);

	return CPU_COUNT(&near) ? near : *allowed;
}

uint32_t topology_receive_queues(const char *root, const char *interface)
{
	uint32_t count = 0;

	while (!access(PATH("%s/sys/class/net/%s/queues/rx-%u", root, interface, count), F_OK))
		count++;
	return count;
}

long topology_free_huge_mib(const char *root, int node)
{
	static const char prefix[] = "hugepages-";
	struct path folder = make_path("%s/sys/devices/system/node/node%d/hugepages", root, node);
	struct dirent *entry;
	long kib = 0;
	DIR *sizes;

	if (node == NO_NODE)
		folder = make_path("%s/sys/kernel/mm/hugepages", root);
	sizes = opendir(folder.text);
	if (!sizes)
		return 0;
	while ((entry = readdir(sizes))) {
		if (!strncmp(entry->d_name, prefix, strlen(prefix)))
			kib += strtol(entry->d_name + strlen(prefix), NULL, 10) *
			       sysfs_number(
				       PATH("%s/%s/free_hugepages", folder.text, entry->d_name), 0);
	}
	closedir(sizes);
	return kib / KIB;
}

bool topology_allows_thp(const char *root)
{
	char enabled[16], shared[16];

	sysfs_choice(PATH("%s" THP_FOLDER "/enabled", root), enabled, sizeof(enabled));
	sysfs_choice(PATH("%s" THP_FOLDER "/shmem_enabled", root), shared, sizeof(shared));
	/* MADV_COLLAPSE would ignore "never", but accel respects the administrator's choice. */
	return enabled[0] && strcmp(enabled, "never") != 0 && shared[0] &&
	       strcmp(shared, "deny") != 0 &&
	       sysfs_number(PATH("%s" THP_FOLDER "/hpage_pmd_size", root), 0) == HUGE_PAGE_BYTES;
}
