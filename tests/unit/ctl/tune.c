/* `accelctl tune` on made-up machines. */
#include "ctl/tune.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/sysfs.h"
#include "common/base/topology.h"
#include "ctl/advice.h"
#include "tests/unit/rig/tree.h"

#define CPU "/sys/devices/system/cpu"
#define ARENA "7f00-7f01 rw-s 00000000 00:01 7   /memfd:accel-arena (deleted)"
#define CORE ARENA "\n7f02-7f03 rw-s 00000000 00:01 8   /memfd:accel-core (deleted)"
#define FAST_PATH 11
#define HOG 30
#define ODD_NAME "a) \"\\\n\033[2J\x9b"

static char report[16 * KIB];
static char kinds[KIB];

static void put_stat(pid_t process, pid_t thread, const char *name, int ticks)
{
	tree_put(PATH("/proc/%d/task/%d/stat", process, thread),
		 PATH("%d (%s) S 1 2 3 0 -1 4194304 900 0 0 0 %d %d 0 0 20", thread, name, ticks,
		      ticks));
}

static void put_thread(pid_t process, pid_t thread, const char *name, const char *cpus)
{
	put_stat(process, thread, name, 500);
	tree_put(PATH("/proc/%d/task/%d/status", process, thread),
		 PATH("Name:\tx\nCpus_allowed:\tff\nCpus_allowed_list:\t%s\nMems_allowed:\t3",
		      cpus));
}

static void put_process(pid_t process, const char *name, const char *cpus, const char *maps)
{
	tree_put(PATH("/proc/%d/comm", process), name);
	tree_put(PATH("/proc/%d/maps", process), maps);
	put_thread(process, process, name, cpus);
}

static uint64_t let_a_second_pass(void)
{
	put_stat(HOG, HOG, ODD_NAME, 540);
	put_stat(FAST_PATH, FAST_PATH, "accel-fastpath", 550);
	return SECOND;
}

/* A machine with nothing to improve: the fast path has two isolated CPUs that are SMT siblings. */
static struct survey good_machine(const char *interface, const char *devargs)
{
	struct survey survey = { tree, .has_daemon = true, .port_huge_pages = true,
				 .fast_path = FAST_PATH,
				 .placement = topology_locate(tree, interface, devargs) };

	survey.placement.fast_cpus = cpus_of("3,7");
	tree_put(CPU "/isolated", "3,7");
	tree_put(CPU "/nohz_full", "(null)");
	tree_put(CPU "/cpu3/cpufreq/scaling_governor", "performance");
	tree_put("/proc/interrupts", "      CPU0  CPU1\n"
				     "  9:     0     0  IO-APIC   9-fasteoi   acpi\n"
				     " 50:    10     5  PCI-MSI 524288-edge      eth1-TxRx-0\n"
				     " 51:     7     0  PCI-MSI 524289-edge      eth10-\033c, b\n"
				     "LOC:   100   100   Local timer interrupts");
	tree_put("/sys/bus/pci/devices/" NIC "/msi_irqs/50", "msix");
	tree_put("/sys/bus/pci/devices/" NIC "/irq", "9");
	tree_put("/proc/irq/9/smp_affinity_list", "0-7");
	tree_put("/proc/irq/50/smp_affinity_list", "0-7");
	tree_put("/proc/irq/50/effective_affinity_list", "2");
	tree_put("/proc/irq/51/smp_affinity_list", "0");
	put_process(2, "kthreadd", "0-7", "");
	put_process(10, "acceld", "3", CORE);
	put_process(FAST_PATH, "accel-fastpath", "3,7", CORE);
	put_process(20, "redis-server", "6", ARENA);
	put_process(21, "sleeper", "3", "");
	put_process(HOG, ODD_NAME, "0-7", "");
	return survey;
}

static void tune(struct survey survey, bool json)
{
	FILE *file = fmemopen(report, sizeof(report), "w");
	struct findings findings;
	size_t used = 0;

	require(file);
	survey_take(&survey, let_a_second_pass);
	tune_report(&survey, file, json);
	fclose(file);
	findings = advise(&survey);
	kinds[0] = '\0';
	for (size_t i = 0; i < findings.count; i++)
		used += (size_t)snprintf(kinds + used, sizeof(kinds) - used, "%s%s", i ? " " : "",
					 findings.all[i].kind);
	free(findings.all);
	survey_free(&survey);
}

static void assert_says(const char *text)
{
	if (!strstr(report, text))
		fail_at(__FILE__, __LINE__, "no '%s' in %s", text, report);
}

TREE_TEST(a_good_machine_is_described_and_gets_no_advice)
{
	tune(good_machine("eth1", ""), true);

	assert_string_equal(
		report,
		"{\"daemon\": true, \"sees_all_processes\": true, \"interface\": \"eth1\", "
		"\"device\": \"" NIC "\", \"numa_node\": 1, \"numa_node_cpus\": \"2-3,6-7\", "
		"\"numa_nodes\": \"0-1\", \"online_cpus\": \"0-7\", \"fastpath_cpus\": \"3,7\", "
		"\"smt_siblings\": null, \"governor\": \"performance\", \"isolated_cpus\": "
		"\"3,7\", "
		"\"nohz_full_cpus\": null, \"irqbalance\": false, \"huge_pages\": 0, "
		"\"port_huge_pages\": true, \"free_huge_mib\": 0, \"node_free_huge_mib\": 0, "
		"\"thp\": \"madvise\", \"thp_shmem\": \"never\", \"port_interrupts\": [{\"irq\": "
		"50, "
		"\"name\": \"eth1-TxRx-0\", \"cpus\": \"2\", \"count\": 15}], "
		"\"other_interrupts\": [], \"threads\": [{\"pid\": 20, \"tid\": 20, "
		"\"name\": \"redis-server\", \"cpus\": \"6\", \"attached\": true, "
		"\"busy_percent\": 0}], \"findings\": []}\n");
}

TREE_TEST(interrupts_are_sent_off_the_fast_path_and_to_the_node)
{
	struct survey survey = good_machine("eth1", "");

	put_process(40, "irqbalance", "0-7", "");
	tree_put("/proc/irq/50/effective_affinity_list", "7");
	tree_put("/proc/irq/51/smp_affinity_list", "1-3");
	tune(survey, false);
	assert_string_equal(kinds, "irqbalance interrupt_conflict interrupt_conflict");
	assert_says("IRQBALANCE_BANNED_CPULIST=3,7\n");
	assert_says("    echo 2,6 > /proc/irq/50/smp_affinity_list\n");
	assert_says("* interrupt 51 (eth10-\\x1bc, b) goes to CPUs 1-3");

	/* The interrupt of a device that DPDK owns may go to the fast path's CPUs. */
	survey.placement.interface[0] = '\0';
	tree_put("/proc/irq/51/smp_affinity_list", "0");
	tune(survey, false);
	assert_string_equal(kinds, "irqbalance");
	tree_put("/proc/irq/50/effective_affinity_list", "4");
	tune(survey, false);
	assert_string_equal(kinds, "irqbalance interrupt_off_node");
}

TREE_TEST(without_pci_an_interrupt_is_known_by_its_name)
{
	struct survey survey = good_machine("eth1", "");

	survey.placement.device[0] = '\0';
	tune(survey, true);
	assert_says("\"eth1-TxRx-0\", \"cpus\": \"2\", \"count\": 15}], \"other_interrupts\": []");
}

TREE_TEST(threads_on_the_fast_paths_cpus_are_named_as_text)
{
	struct survey survey = good_machine("eth1", "");

	put_thread(20, 22, "io", "7");
	put_thread(20, 23, "bio", "0-7");
	put_thread(20, 24, "bio", "0-7");
	put_process(HOG, ODD_NAME, "3", "");
	tune(survey, false);
	assert_int_equal(strlen(kinds),
			 strlen("program_conflict program_not_pinned task_conflict"));
	assert_says("    taskset --cpu-list --pid 2,6 22\n");
	assert_says("* process 20 (bio) has threads that may run on the fast path's CPUs 3,7\n");
	assert_says("* thread 30 (a) \"\\x5c\\x0a\\x1b[2J\\x9b) of process 30, 80% busy");

	put_stat(HOG, HOG, ODD_NAME, 500);
	tune(survey, true);
	assert_says("\"name\": \"a) \\u0022\\u005c\\u000a\\u001b[2J\\u009b\", \"cpus\": \"3\"");
}

TREE_TEST(a_badly_chosen_cpu_gets_advice)
{
	struct survey survey = good_machine("", NIC);

	survey.placement.fast_cpus = cpus_of("1");
	tree_put(CPU "/cpu1/cpufreq/scaling_governor", "powersave");
	tune(survey, false);

	assert_string_equal(kinds, "fastpath_off_node governor smt_siblings not_isolated");
	assert_says("start acceld with --cpus 7\n");
	assert_says("cpupower --cpu 1 frequency-set");
	assert_says("off CPUs 5\n");
	assert_says("isolcpus=managed_irq,domain,1\n");
}

TREE_TEST(a_fast_path_that_may_run_anywhere_has_no_conflicts_but_that)
{
	struct survey survey = good_machine("eth1", "");

	survey.placement.fast_cpus = survey.placement.node_cpus;
	tune(survey, false);
	assert_string_equal(kinds, "fastpath_not_pinned");
}

TREE_TEST(huge_pages_are_asked_for_on_the_ports_node)
{
	struct survey survey = good_machine("", NIC);

	survey.port_huge_pages = false;
	tree_put("/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "500");
	tree_put("/sys/devices/system/node/node1/hugepages/hugepages-2048kB/free_hugepages", "30");
	tree_put(THP_FOLDER "/enabled", "always madvise [never]");
	tree_put(THP_FOLDER "/shmem_enabled", "[always] never");
	tune(survey, false);

	assert_string_equal(kinds, "port_small_pages thp_off thp_everywhere");
	assert_says("add 50 to /sys/devices/system/node/node1/hugepages/hugepages-2048kB/nr_huge");
}

TREE_TEST(an_interface_with_many_queues_needs_more_huge_pages)
{
	struct survey survey = good_machine("eth1", "");

	survey.port_huge_pages = false;
	tree_put("/sys/devices/system/node/node1/hugepages/hugepages-2048kB/free_hugepages", "100");
	for (unsigned queue = 0; queue < 16; queue++)
		tree_put(PATH("/sys/class/net/eth1/queues/rx-%u/rps_cpus", queue), "0");
	tune(survey, false);

	assert_says("it needs 256 MiB");
	assert_says("add 28 to ");

	survey.steers_by_tc = true;
	tune(survey, true);
	assert_string_equal(kinds, "");
}

TREE_TEST(without_the_daemon_its_fast_path_is_found_among_processes)
{
	const struct survey survey = { tree, .placement.node = NO_NODE };

	good_machine("", "");
	tune(survey, true);
	assert_says("\"fastpath_cpus\": \"3,7\"");

	put_process(12, "accel-fastpath", "1", CORE);
	tune(survey, true);
	assert_says("\"fastpath_cpus\": null");
}

TREE_TEST(what_cannot_be_seen_is_unknown)
{
	tune((struct survey){ "/nonexistent", .placement.node = NO_NODE }, true);

	assert_says("\"sees_all_processes\": false");
	assert_says("\"irqbalance\": null, \"huge_pages\": null");
	assert_says("\"threads\": [], \"findings\": []}");
}
