#include "ctl/tune.h"

#include <stdlib.h>

#include "ctl/advice.h"
#include "ctl/text.h"

static void write_facts(struct writer *out, const struct survey *survey)
{
	const struct placement *place = &survey->placement;

	write_flag(out, "daemon", survey->has_daemon);
	write_flag(out, "sees_all_processes", survey->sees_all);
	write_string(out, "interface", place->interface);
	write_string(out, "device", place->device);
	write_number(out, "numa_node", place->node);
	write_cpus(out, "numa_node_cpus", &place->node_cpus);
	write_cpus(out, "numa_nodes", &survey->nodes);
	write_cpus(out, "online_cpus", &survey->online);
	write_cpus(out, "fastpath_cpus", &place->fast_cpus);
	write_cpus(out, "smt_siblings", &survey->siblings);
	write_string(out, "governor", survey->governor);
	write_cpus(out, "isolated_cpus", &survey->isolated);
	write_cpus(out, "nohz_full_cpus", &survey->tickless);
	write_flag(out, "irqbalance",
		   survey->irqbalance == UNKNOWN ? -1 : survey->irqbalance == YES);
	write_number(out, "huge_pages", survey->has_daemon ? (int64_t)survey->huge_pages : -1);
	write_flag(out, "port_huge_pages", survey->has_daemon ? survey->port_huge_pages : -1);
	write_number(out, "free_huge_mib", survey->free_huge_mib);
	write_number(out, "node_free_huge_mib",
		     place->node == NO_NODE ? -1 : survey->node_free_huge_mib);
	write_string(out, "thp", survey->thp);
	write_string(out, "thp_shmem", survey->shared_thp);
}

static void write_interrupts(struct writer *out, const struct survey *survey, bool of_netdev)
{
	write_list(out, of_netdev ? "port_interrupts" : "other_interrupts");
	for (size_t i = 0; i < survey->interrupt_count; i++) {
		const struct interrupt *interrupt = &survey->interrupts[i];

		if (interrupt->of_netdev != of_netdev)
			continue;
		write_row(out);
		write_number(out, "irq", interrupt->number);
		write_string(out, "name", interrupt->name);
		write_cpus(out, "cpus", &interrupt->cpus);
		write_number(out, "count", (int64_t)interrupt->count);
		write_row_end(out);
	}
	write_list_end(out);
}

static void write_threads(struct writer *out, const struct survey *survey)
{
	write_list(out, "threads");
	for (size_t i = 0; i < survey->task_count; i++) {
		const struct task *task = &survey->tasks[i];

		write_row(out);
		write_number(out, "pid", task->process);
		write_number(out, "tid", task->thread);
		write_string(out, "name", task->name);
		write_cpus(out, "cpus", &task->cpus);
		write_flag(out, "attached", task->attached);
		write_number(out, "busy_percent", task->busy_percent);
		write_row_end(out);
	}
	write_list_end(out);
}

static void write_findings(struct writer *out, const struct findings *findings)
{
	write_list(out, "findings");
	for (size_t i = 0; i < findings->count; i++) {
		write_row(out);
		write_string(out, "kind", findings->all[i].kind);
		write_string(out, "problem", findings->all[i].problem);
		write_string(out, "advice", findings->all[i].remedy);
		write_row_end(out);
	}
	write_list_end(out);
}

static void write_prose(struct writer *out, const struct findings *findings)
{
	write_line(out, "\n", findings->count ? "Advice:" : "No advice.");
	for (size_t i = 0; i < findings->count; i++) {
		write_line(out, "* ", findings->all[i].problem);
		write_line(out, "    ", findings->all[i].remedy);
	}
}

void tune_report(const struct survey *survey, FILE *file, bool json)
{
	struct findings findings = advise(survey);
	struct writer out = { file, json };

	write_begin(&out);
	write_facts(&out, survey);
	write_interrupts(&out, survey, true);
	write_interrupts(&out, survey, false);
	write_threads(&out, survey);
	(json ? write_findings : write_prose)(&out, &findings);
	write_end(&out);
	free(findings.all);
}
