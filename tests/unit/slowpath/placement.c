/* The choice of a node, of CPUs and of huge pages. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/topology.h"
#include "common/daemons/system.h"
#include "slowpath/place/huge.h"
#include "slowpath/place/pins.h"
#include "tests/unit/rig/tree.h"

static void assert_cpus(cpu_set_t cpus, const char *list)
{
	assert_string_equal(cpus_format(&cpus).text, list);
}

TEST(cpu_lists_are_read_and_written)
{
	static const char *const bad[] = { "",
					   ",",
					   "1,",
					   "-1",
					   "2-1",
					   "1-",
					   "1024",
					   "0-1024",
					   "1 2",
					   "0x1",
					   "99999999999999999999999" };
	cpu_set_t cpus;

	assert_cpus(cpus_of("7, 0 - 2,3,5,1022-1023"), "0-3,5,7,1022-1023");
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(cpus_parse(&cpus, bad[i]) || CPU_COUNT(&cpus));
	/* The longest lists. */
	for (unsigned period = 2; period <= 3; period++) {
		cpu_set_t again;

		CPU_ZERO(&cpus);
		for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
			if (cpu % period)
				CPU_SET(cpu, &cpus);
		}
		again = cpus_of(cpus_format(&cpus).text);
		assert_true(CPU_EQUAL(&cpus, &again));
	}
}

static void assert_located(const char *interface, const char *devargs, const char *device, int node)
{
	struct placement found = topology_locate(tree, interface, devargs);

	assert_string_equal(found.device, device);
	assert_int_equal(found.node, node);
	assert_cpus(found.node_cpus, node == NO_NODE ? "" : node ? "2-3,6-7" : "0-1,4-5");
}

TREE_TEST(a_pci_address_has_its_node_in_any_spelling)
{
	tree_put("/sys/bus/pci/devices/0000:0a:00.1/numa_node", "0");
	tree_put("/sys/bus/pci/devices/0001:00:02.0/numa_node", "-1");

	assert_located("", NIC, NIC, 1);
	assert_located("", "81:00.0,rxq=2", NIC, 1);
	assert_located("", "A:0.1", "0000:0a:00.1", 0);
	assert_located("", "1:00:02.0", "0001:00:02.0", NO_NODE);
	assert_located("", "0000:55:00.0", "0000:55:00.0", NO_NODE);
}

TREE_TEST(an_interface_has_the_node_of_its_device)
{
	tree_put("/sys/bus/pci/devices/" NIC "/virtio3/status", "");
	tree_link("/sys/class/net/virt0/device", "/sys/bus/pci/devices/" NIC "/virtio3");
	tree_put("/sys/class/net/soc0/device/numa_node", "0");

	assert_located("eth1", "", NIC, 1);
	assert_located("virt0", "", NIC, 1);
	assert_located("soc0", "", "", 0);
}

TREE_TEST(virtual_devices_have_no_node)
{
	assert_located("veth0", "", "", NO_NODE);
	assert_located("", "net_memif0,mac=02:00:00:00:00:01", "", NO_NODE);
	assert_located("", "eth_af_packet0,iface=eth1", "", NO_NODE);
	assert_located("", "81:00", "", NO_NODE);
	assert_located("", "", "", NO_NODE);
}

TREE_TEST(cpus_are_near_the_device_but_never_beyond_the_affinity)
{
	struct placement nic = topology_locate(tree, "eth1", ""),
			 none = topology_locate(tree, "", "");
	cpu_set_t all = cpus_of("0-7"), some = cpus_of("1-2"), far = cpus_of("0,4");

	assert_cpus(topology_near_cpus(&nic, &all), "2-3,6-7");
	assert_cpus(topology_near_cpus(&nic, &some), "2");
	assert_cpus(topology_near_cpus(&nic, &far), "0,4");
	assert_cpus(topology_near_cpus(&none, &some), "1-2");
}

TREE_TEST(huge_pages_count_by_node_and_in_every_size)
{
	tree_put("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "100");
	tree_put("/sys/kernel/mm/hugepages/hugepages-1048576kB/free_hugepages", "1");
	tree_put("/sys/devices/system/node/node0/hugepages/hugepages-2048kB/free_hugepages", "100");

	assert_int_equal(topology_free_huge_mib(tree, NO_NODE), 1224);
	assert_int_equal(topology_free_huge_mib(tree, 0), 200);
	assert_int_equal(topology_free_huge_mib(tree, 1), 0);
}

TREE_TEST(transparent_huge_pages_are_used_unless_forbidden)
{
	assert_true(topology_allows_thp(tree));
	assert_false(topology_allows_thp(PATH("%s/absent", tree)));
	tree_put(THP_FOLDER "/shmem_enabled", "never [deny]");
	assert_false(topology_allows_thp(tree));
	tree_put(THP_FOLDER "/shmem_enabled", "[advise] never");
	assert_true(topology_allows_thp(tree));
	tree_put(THP_FOLDER "/enabled", "always madvise [never]");
	assert_false(topology_allows_thp(tree));
}

static struct pin_totals totals;

TREE_TEST(pins_go_to_the_node_then_beyond_it_and_last_beside_the_fast_path)
{
	static const int order[] = { 3, 6, 7, 0, 1, 4, 5, 2, 3, 6 };
	struct placement where = topology_locate(tree, "eth1", "");
	cpu_set_t all = cpus_of("0-7"), one = cpus_of("2"), none = { 0 };
	struct pins processes[2] = { 0 };

	where.fast_cpus = one;
	for (size_t i = 0; i < ARRAY_SIZE(order); i++)
		assert_int_equal(pins_take(&totals, &processes[i % 2], &where, &all, NO_CPU),
				 order[i]);
	assert_int_equal(pins_take(&totals, &processes[0], &where, &none, NO_CPU), -EINVAL);

	/* A process can give back only what it has. */
	assert_int_equal(pins_return(&totals, &processes[0], 4) +
				 pins_return(&totals, &processes[0], UINT32_MAX),
			 0);
	assert_int_equal(pins_return(&totals, &processes[1], 4), 1);
	assert_int_equal(pins_take(&totals, &processes[0], &where, &all, NO_CPU), 4);
	assert_int_equal(pins_return_all(&totals, &processes[0]) +
				 pins_return_all(&totals, &processes[1]),
			 10);
	assert_int_equal(pins_take(&totals, &processes[0], &where, &all, NO_CPU), 3);
	assert_int_equal(pins_take(&totals, &processes[0], &where, &one, NO_CPU), 2);
	pins_return_all(&totals, &processes[0]);
}

TREE_TEST(a_pin_moves_only_for_a_gain)
{
	struct placement where = topology_locate(tree, "eth1", "");
	cpu_set_t three = cpus_of("2-3,6");
	struct pins old = { 0 }, new = { 0 };

	where.fast_cpus = cpus_of("2");
	assert_int_equal(pins_take(&totals, &old, &where, &three, NO_CPU), 3);
	assert_int_equal(pins_take(&totals, &old, &where, &three, NO_CPU), 6);
	assert_int_equal(pins_take(&totals, &new, &where, &three, NO_CPU), 2);
	assert_int_equal(pins_take(&totals, &new, &where, &three, 2), -EALREADY);
	pins_return_all(&totals, &old);
	assert_int_equal(pins_take(&totals, &new, &where, &three, 2), 3);
	pins_return(&totals, &new, 2);
	assert_int_equal(pins_take(&totals, &new, &where, &three, 3), -EALREADY);
	pins_return_all(&totals, &new);
}

/* The kernel may refuse a huge page, so the test checks only which spans are offered. */
TEST(only_full_spans_are_offered_for_huge_pages_and_memory_does_not_grow)
{
	const size_t span = HUGE_PAGE_BYTES, size = 100 * span;
	struct huge_memory memory = { memfd_create("sparse", 0), NULL, size };
	struct stat before, after;

	require(memory.fd >= 0 && !ftruncate(memory.fd, (off_t)size));
	memory.mapping = map_shared(memory.fd, size);
	require(memory.mapping && (uintptr_t)memory.mapping % span == 0);
	memory.mapping[0] = 1;
	require(!fstat(memory.fd, &before));
	if (before.st_blocks * 512 > PAGE_BYTES)
		skip(); /* shmem_enabled gives all shared memory huge pages */
	memset(memory.mapping + 3 * span, 2, span - PAGE_BYTES);
	memset(memory.mapping + 10 * span + PAGE_BYTES, 3, 2 * span);
	memset(memory.mapping + 99 * span, 4, span);
	require(!fstat(memory.fd, &before));

	assert_int_not_equal(huge_step(&memory), HUGE_AT_END);
	assert_int_equal(memory.next, 12);
	assert_int_not_equal(huge_step(&memory), HUGE_AT_END);
	assert_int_equal(memory.next, 100);
	assert_int_equal(huge_step(&memory), HUGE_AT_END);
	if (memory.count == 2)
		assert_int_equal(huge_step(&memory), HUGE_AT_END);

	require(!fstat(memory.fd, &after));
	assert_int_equal(after.st_blocks, before.st_blocks);
	assert_int_equal(memory.mapping[11 * span] + memory.mapping[size - 1], 7);
	munmap(memory.mapping, size);
	close(memory.fd);
}
