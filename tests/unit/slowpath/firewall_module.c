/* acceld refrains from querying nftables only where that is certain to be a module. */
#include "slowpath/policy/firewall_readers.h"
#include "tests/unit/rig/tree.h"

#define BUILT_IN "/lib/modules/6.1.0/modules.builtin"
#define CONFIG "/boot/config-6.1.0"

static bool is_asked(void)
{
	return nftables_may_be_built_in(tree, "6.1.0");
}

static void have_modules(void)
{
	tree_put("/proc/modules", "");
	tree_put("/sys/module/veth/refcnt", "0");
}

TREE_TEST(the_list_of_what_is_built_in_decides)
{
	have_modules();
	tree_put(BUILT_IN, "kernel/net/unix/unix.ko\nkernel/net/netfilter/nf_log.ko");
	assert_false(is_asked());
	tree_put(BUILT_IN, "kernel/net/unix/unix.ko\nkernel/net/netfilter/nf_tables.ko");
	assert_true(is_asked());
}

TREE_TEST(without_that_list_the_kernel_configuration_decides)
{
	have_modules();
	tree_put(CONFIG, "CONFIG_NF_TABLES=m\nCONFIG_NF_TABLES_INET=y");
	assert_false(is_asked());
	tree_put(CONFIG, "CONFIG_NETFILTER=y\nCONFIG_NF_TABLES=y");
	assert_true(is_asked());
}

TREE_TEST(the_files_of_another_kernel_say_nothing)
{
	have_modules();
	tree_put("/boot/config-6.0.0", "CONFIG_NF_TABLES=m");
	assert_true(is_asked());
}

TREE_TEST(nftables_is_queried_where_its_loading_would_not_show)
{
	tree_put("/proc/modules", "");
	tree_put(CONFIG, "CONFIG_NF_TABLES=m");
	assert_true(is_asked());
}
