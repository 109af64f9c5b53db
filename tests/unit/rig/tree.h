/* A made-up /sys and /proc in a temporary folder. */
#ifndef RIG_TREE_H
#define RIG_TREE_H

#include "common/base/sysfs.h"
#include "tests/unit/rig/test.h"

#define NIC "0000:81:00.0"

extern char tree[];

/*
 * Makes a tree with eight CPUs on two nodes. CPU n + 4 is the sibling of CPU n, and eth1 is the PCI
 * device NIC, on node 1.
 */
int tree_make(void **state);
int tree_remove(void **state);

#define TREE_TEST(name) TEST_WITH(name, tree_make, tree_remove)

/* These take paths from the tree's root, and make the folders on the way. */
void tree_put(const char *path, const char *text);
void tree_link(const char *path, const char *target);

cpu_set_t cpus_of(const char *list);

#endif
