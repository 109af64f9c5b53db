#include "ctl/survey.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/sysfs.h"
#include "common/base/topology.h"

#define CPU_FOLDER "%s/sys/devices/system/cpu"

void *survey_grow(void *array, size_t *count, size_t size)
{
	char *grown;

	memcpy(&grown, array, sizeof(grown));
	grown = reallocarray(grown, *count + 1, size);
	if (!grown) {
		log_line("out of memory");
		exit(EXIT_FAILURE);
	}
	memcpy(array, &grown, sizeof(grown));
	return memset(grown + (*count)++ * size, 0, size);
}

bool survey_has_reserved_cpus(const struct survey *survey)
{
	cpu_set_t by_default = topology_near_cpus(&survey->placement, &survey->online);

	return CPU_COUNT(&survey->placement.fast_cpus) &&
	       !cpus_within(&by_default, &survey->placement.fast_cpus);
}

static void survey_cpu(struct survey *survey, unsigned cpu)
{
	cpu_set_t siblings = sysfs_cpus(
		PATH(CPU_FOLDER "/cpu%u/topology/thread_siblings_list", survey->root, cpu));
	char governor[sizeof(survey->governor)];
	bool slowed;

	siblings = cpus_without(&siblings, &survey->placement.fast_cpus);
	CPU_OR(&survey->siblings, &survey->siblings, &siblings);
	if (!sysfs_text(PATH(CPU_FOLDER "/cpu%u/cpufreq/scaling_governor", survey->root, cpu),
			governor, sizeof(governor)))
		return;
	slowed = strcmp(governor, "performance") != 0;
	if (slowed)
		CPU_SET(cpu, &survey->slowed);
	if (slowed || !survey->governor[0])
		memcpy(survey->governor, governor, sizeof(governor));
}

static void survey_machine(struct survey *survey)
{
	const char *root = survey->root;

	survey->online = sysfs_cpus(PATH(CPU_FOLDER "/online", root));
	survey->isolated = sysfs_cpus(PATH(CPU_FOLDER "/isolated", root));
	survey->tickless = sysfs_cpus(PATH(CPU_FOLDER "/nohz_full", root));
	survey->nodes = sysfs_cpus(PATH("%s/sys/devices/system/node/online", root));
	for_each_cpu(cpu, &survey->placement.fast_cpus)
		survey_cpu(survey, cpu);
	sysfs_choice(PATH("%s" THP_FOLDER "/enabled", root), survey->thp, sizeof(survey->thp));
	sysfs_choice(PATH("%s" THP_FOLDER "/shmem_enabled", root), survey->shared_thp,
		     sizeof(survey->shared_thp));
	survey->free_huge_mib = topology_free_huge_mib(root, NO_NODE);
	survey->node_free_huge_mib = topology_free_huge_mib(root, survey->placement.node);
}

/*
 * Whether an interrupt's name mentions @interface. For eth1 that is "eth1-TxRx-0" or
 * "i40e-eth1-rx", but not "eth10-0" or "veth1".
 */
static bool names_interface(const char *name, const char *interface)
{
	for (const char *at = name; interface[0] && (at = strstr(at, interface)); at++) {
		if ((at == name || strchr("-, ", at[-1])) && strchr("-,:@", at[strlen(interface)]))
			return true;
	}
	return false;
}

static bool is_of_netdev(const struct survey *survey, long number, const char *name)
{
	const struct placement *netdev = &survey->placement;
	struct path device = make_path("%s/sys/bus/pci/devices/%s", survey->root, netdev->device);

	if (!netdev->device[0])
		return names_interface(name, netdev->interface);
	/* With MSI the device's legacy interrupt line is unused, and may be another device's. */
	if (!access(PATH("%s/msi_irqs", device.text), F_OK))
		return !access(PATH("%s/msi_irqs/%ld", device.text, number), F_OK);
	return number && sysfs_number(PATH("%s/irq", device.text), 0) == number;
}

/*
 * Parses a line of /proc/interrupts, such as " 41: 7199 0 PCI-MSIX-0000:00:04.0 1-edge virtio3-rx",
 * with a count for each CPU.
 */
static void survey_interrupt(struct survey *survey, char *line, unsigned columns)
{
	struct interrupt found = { 0 };
	char *rest, *gap;

	found.number = strtol(line, &rest, 10);
	if (rest == line || *rest++ != ':')
		return;
	while (columns--)
		found.count += strtoull(rest, &rest, 10);
	rest[strcspn(rest, "\n")] = '\0';
	while ((gap = strstr(rest, "  ")))
		rest = gap + 2;
	snprintf(found.name, sizeof(found.name), "%s", rest + (*rest == ' '));
	found.of_netdev = is_of_netdev(survey, found.number, rest);
	/*
	 * Prefer the effective affinity: of the CPUs that an interrupt is allowed, the hardware
	 * often uses only one.
	 */
	found.cpus = sysfs_cpus(
		PATH("%s/proc/irq/%ld/effective_affinity_list", survey->root, found.number));
	if (!CPU_COUNT(&found.cpus))
		found.cpus = sysfs_cpus(
			PATH("%s/proc/irq/%ld/smp_affinity_list", survey->root, found.number));
	if (found.of_netdev || (found.count && survey_has_reserved_cpus(survey) &&
				cpus_overlap(&found.cpus, &survey->placement.fast_cpus)))
		*(struct interrupt *)survey_grow(&survey->interrupts, &survey->interrupt_count,
						 sizeof(found)) = found;
}

static void survey_interrupts(struct survey *survey)
{
	FILE *file = fopen(PATH("%s/proc/interrupts", survey->root), "re");
	unsigned columns = 0;
	char *line = NULL;
	size_t room = 0;

	if (!file)
		return;
	if (getline(&line, &room, file) > 0) {
		for (const char *at = line; (at = strstr(at, "CPU")); at++)
			columns++;
	}
	while (getline(&line, &room, file) > 0)
		survey_interrupt(survey, line, columns);
	free(line);
	fclose(file);
}

void survey_take(struct survey *survey, uint64_t (*pause)(void))
{
	survey_find_daemons(survey);
	survey_machine(survey);
	survey_interrupts(survey);
	survey_tasks(survey, pause);
}

void survey_free(struct survey *survey)
{
	free(survey->interrupts);
	free(survey->tasks);
}
