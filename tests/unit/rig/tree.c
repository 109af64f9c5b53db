#include "tests/unit/rig/tree.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/topology.h"

#define TEMPLATE "/tmp/accel-tree-XXXXXX"
#define NIC_FOLDER "/sys/devices/pci0000:80/0000:80:01.0/" NIC

char tree[sizeof(TEMPLATE)];

static struct path prepare(const char *path)
{
	struct path full = make_path("%s%s", tree, path);

	for (char *slash = full.text + strlen(tree); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(full.text, 0700);
		*slash = '/';
	}
	return full;
}

void tree_put(const char *path, const char *text)
{
	FILE *file = fopen(prepare(path).text, "w");

	require(file);
	fprintf(file, "%s\n", text);
	fclose(file);
}

void tree_link(const char *path, const char *target)
{
	require(!symlink(PATH("%s%s", tree, target), prepare(path).text));
}

cpu_set_t cpus_of(const char *list)
{
	cpu_set_t cpus;

	require(cpus_parse(&cpus, list));
	return cpus;
}

int tree_make(void **state UNUSED)
{
	memcpy(tree, TEMPLATE, sizeof(tree));
	require(mkdtemp(tree));
	tree_put("/sys/devices/system/cpu/online", "0-7");
	for (int cpu = 0; cpu < 8; cpu++)
		tree_put(PATH("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu),
			 PATH("%d,%d", cpu % 4, cpu % 4 + 4));
	tree_put("/sys/devices/system/node/online", "0-1");
	tree_put("/sys/devices/system/node/node0/cpulist", "0-1,4-5");
	tree_put("/sys/devices/system/node/node1/cpulist", "2-3,6-7");
	tree_put(NIC_FOLDER "/numa_node", "1");
	tree_link("/sys/bus/pci/devices/" NIC, NIC_FOLDER);
	tree_link("/sys/class/net/eth1/device", NIC_FOLDER);
	tree_put(THP_FOLDER "/enabled", "always [madvise] never");
	tree_put(THP_FOLDER "/shmem_enabled", "always within_size advise [never] deny force");
	tree_put(THP_FOLDER "/hpage_pmd_size", "2097152");
	return 0;
}

static int remove_one(const char *path, const struct stat *status UNUSED, int type UNUSED,
		      struct FTW *walk UNUSED)
{
	return remove(path);
}

int tree_remove(void **state UNUSED)
{
	return nftw(tree, remove_one, 16, FTW_DEPTH | FTW_PHYS);
}
