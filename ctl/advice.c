#include "ctl/advice.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/base/topology.h"

#define LIST(cpus) (cpus_format(cpus).text)

struct adviser {
	const struct survey *survey;
	const struct placement *place;
	struct findings findings;
	/*
	 * Where other work should go: if possible, off the fast path's CPUs and their SMT siblings,
	 * and on its NUMA node.
	 */
	cpu_set_t elsewhere;
};

PRINTF(3, 4) static void problem(struct adviser *to, const char *kind, const char *format, ...)
{
	struct finding *finding =
		survey_grow(&to->findings.all, &to->findings.count, sizeof(*finding));
	va_list arguments;

	finding->kind = kind;
	va_start(arguments, format);
	vsnprintf(finding->problem, sizeof(finding->problem), format, arguments);
	va_end(arguments);
}

PRINTF(2, 3) static void remedy(struct adviser *to, const char *format, ...)
{
	struct finding *finding = &to->findings.all[to->findings.count - 1];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(finding->remedy, sizeof(finding->remedy), format, arguments);
	va_end(arguments);
}

static cpu_set_t without_if_possible(const cpu_set_t *all, const cpu_set_t *some)
{
	cpu_set_t rest = cpus_without(all, some);

	return CPU_COUNT(&rest) ? rest : *all;
}

static bool is_off_node(const struct placement *place, const cpu_set_t *cpus)
{
	return CPU_COUNT(&place->node_cpus) && !cpus_within(cpus, &place->node_cpus);
}

/*
 * The CPU to suggest for the fast path: the last on its NUMA node, and an isolated one if possible.
 * The kernel prefers the first CPUs for its own work.
 */
static unsigned best_cpu(const struct survey *survey)
{
	cpu_set_t near = topology_near_cpus(&survey->placement, &survey->online);
	bool any_isolated = cpus_overlap(&near, &survey->isolated);
	unsigned best = 0;

	for_each_cpu(cpu, &near) {
		if (!any_isolated || CPU_ISSET(cpu, &survey->isolated))
			best = cpu;
	}
	return best;
}

static void advise_on_cpus(struct adviser *to)
{
	const struct survey *survey = to->survey;
	const cpu_set_t *fast = &to->place->fast_cpus;
	cpu_set_t near = topology_near_cpus(to->place, &survey->online);
	cpu_set_t scheduled = cpus_without(fast, &survey->isolated);

	if (is_off_node(to->place, fast)) {
		problem(to, "fastpath_off_node",
			"the fast path may run on CPUs %s, but the port is on node %d, with CPUs "
			"%s",
			LIST(fast), to->place->node, LIST(&to->place->node_cpus));
		remedy(to, "start acceld with --cpus %u", best_cpu(survey));
	}
	if (CPU_COUNT(&survey->slowed)) {
		problem(to, "governor", "CPUs %s of the fast path have the governor %s",
			LIST(&survey->slowed), survey->governor);
		remedy(to, "cpupower --cpu %s frequency-set --governor performance",
		       LIST(&survey->slowed));
	}
	if (!survey_has_reserved_cpus(survey)) {
		if (CPU_COUNT(fast) && CPU_COUNT(&near) > 1) {
			problem(to, "fastpath_not_pinned",
				"the fast path has no CPU of its own, and competes on CPUs %s",
				LIST(fast));
			remedy(to, "start acceld with --cpus %u, and programs with ACCEL_PIN=auto",
			       best_cpu(survey));
		}
		return;
	}
	if (CPU_COUNT(&survey->siblings)) {
		problem(to, "smt_siblings", "CPUs %s share their cores with the fast path",
			LIST(&survey->siblings));
		remedy(to, "keep busy programs and interrupts off CPUs %s",
		       LIST(&survey->siblings));
	}
	if (CPU_COUNT(&scheduled)) {
		problem(to, "not_isolated", "the scheduler may put any task on CPUs %s",
			LIST(&scheduled));
		remedy(to, "for the lowest tail latency, boot with isolcpus=managed_irq,domain,%s",
		       LIST(fast));
	}
}

static void advise_on_memory(struct adviser *to)
{
	const struct survey *survey = to->survey;
	const char *shared = survey->shared_thp;

	if (!survey->port_huge_pages && !survey->steers_by_tc &&
	    (to->place->device[0] || to->place->interface[0])) {
		long needed = dpdk_memory_mib(
			topology_receive_queues(survey->root, to->place->interface));
		char folder[64] = "/sys/kernel/mm";

		if (to->place->node != NO_NODE)
			snprintf(folder, sizeof(folder), "/sys/devices/system/node/node%d",
				 to->place->node);
		problem(to, "port_small_pages",
			"the port's buffers are in small pages; it needs %ld MiB of huge pages, "
			"and "
			"has %ld MiB within reach",
			needed, survey->node_free_huge_mib);
		if (survey->node_free_huge_mib >= needed)
			remedy(to, "restart acceld");
		else
			remedy(to,
			       "add %ld to %s/hugepages/hugepages-2048kB/nr_hugepages, and restart "
			       "acceld",
			       (needed - survey->node_free_huge_mib + 1) / 2, folder);
	}
	if (!strcmp(survey->thp, "never")) {
		problem(to, "thp_off",
			"transparent huge pages are off, so shared memory gets none");
		remedy(to, "echo madvise > " THP_FOLDER "/enabled, and restart acceld");
	}
	if (!strcmp(shared, "deny")) {
		problem(to, "thp_off", "shared memory is denied huge pages");
		remedy(to, "echo never > " THP_FOLDER "/shmem_enabled, and restart acceld");
	} else if (shared[0] && strcmp(shared, "never") != 0 && strcmp(shared, "advise") != 0) {
		problem(to, "thp_everywhere",
			"shared memory gets a huge page at first touch, which makes idle programs "
			"large");
		remedy(to, "echo advise > " THP_FOLDER "/shmem_enabled");
	}
}

static void advise_on_interrupt(struct adviser *to, const struct interrupt *interrupt)
{
	/* The interrupt of a network device that DPDK owns does nothing but wake the fast path. */
	bool harmless = interrupt->of_netdev && !to->place->interface[0];

	if (!harmless && survey_has_reserved_cpus(to->survey) &&
	    cpus_overlap(&interrupt->cpus, &to->place->fast_cpus))
		problem(to, "interrupt_conflict",
			"%sinterrupt %ld (%s) goes to CPUs %s, where the fast path runs",
			interrupt->of_netdev ? "the port's " : "", interrupt->number,
			interrupt->name, LIST(&interrupt->cpus));
	else if (interrupt->of_netdev && is_off_node(to->place, &interrupt->cpus))
		problem(to, "interrupt_off_node",
			"the port's interrupt %ld (%s) goes to CPUs %s, beyond its node %d",
			interrupt->number, interrupt->name, LIST(&interrupt->cpus),
			to->place->node);
	else
		return;
	remedy(to, "echo %s > /proc/irq/%ld/smp_affinity_list", LIST(&to->elsewhere),
	       interrupt->number);
}

/*
 * *@told is the last process that was advised to keep off the fast path's CPUs. A process's threads
 * are adjacent in the survey, so it gets that advice once.
 */
static void advise_on_task(struct adviser *to, const struct task *task, pid_t *told)
{
	const cpu_set_t *fast = &to->place->fast_cpus;

	if (cpus_within(&task->cpus, fast)) {
		problem(to, task->attached ? "program_conflict" : "task_conflict",
			"thread %d (%s) of process %d, %u%% busy, is pinned to CPUs %s, where the "
			"fast path runs",
			task->thread, task->name, task->process, task->busy_percent,
			LIST(&task->cpus));
		remedy(to, "taskset --cpu-list --pid %s %d", LIST(&to->elsewhere), task->thread);
	} else if (cpus_overlap(&task->cpus, fast) && *told != task->process) {
		*told = task->process;
		problem(to, "program_not_pinned",
			"process %d (%s) has threads that may run on the fast path's CPUs %s",
			task->process, task->name, LIST(fast));
		remedy(to, "start it with ACCEL_PIN=auto, or under taskset --cpu-list %s",
		       LIST(&to->elsewhere));
	}
}

struct findings advise(const struct survey *survey)
{
	struct adviser to = { survey, &survey->placement, .elsewhere = survey->online };
	bool reserved = survey_has_reserved_cpus(survey);
	pid_t told = 0;

	if (reserved) {
		to.elsewhere = without_if_possible(&to.elsewhere, &to.place->fast_cpus);
		to.elsewhere = without_if_possible(&to.elsewhere, &survey->siblings);
	}
	to.elsewhere = topology_near_cpus(to.place, &to.elsewhere);

	advise_on_cpus(&to);
	advise_on_memory(&to);
	if (survey->irqbalance == YES) {
		problem(&to, "irqbalance", "irqbalance runs, and may move interrupts to any CPU");
		if (reserved)
			remedy(&to,
			       "systemctl disable --now irqbalance, or give it "
			       "IRQBALANCE_BANNED_CPULIST=%s",
			       LIST(&to.place->fast_cpus));
		else
			remedy(&to, "systemctl disable --now irqbalance");
	}
	for (size_t i = 0; i < survey->interrupt_count; i++)
		advise_on_interrupt(&to, &survey->interrupts[i]);
	for (size_t i = 0; reserved && i < survey->task_count; i++)
		advise_on_task(&to, &survey->tasks[i], &told);
	return to.findings;
}
