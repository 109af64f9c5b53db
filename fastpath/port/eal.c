/* Starts DPDK's environment with one device, and with nothing shared with other DPDK programs. */
#include <ctype.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "fastpath/port/port.h"

#define MEMORY_MIB 160
#define HUGE_PAGES_FREE "/sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"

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

bool port_fail(struct port *port, const char *format, ...)
{
	va_list arguments;
	size_t used;

	va_start(arguments, format);
	vsnprintf(port->error, sizeof(port->error), format, arguments);
	va_end(arguments);
	used = strlen(port->error);
	if (first_complaint[0])
		snprintf(port->error + used, sizeof(port->error) - used, " (DPDK: %s)",
			 first_complaint);
	return false;
}

static bool has_huge_pages(void)
{
	FILE *file = fopen(HUGE_PAGES_FREE, "re");
	char line[32];
	bool enough;

	if (!file)
		return false;
	enough = fgets(line, sizeof(line), file) && 2 * strtol(line, NULL, 10) >= MEMORY_MIB;
	fclose(file);
	return enough;
}

static bool is_pci_address(const char *devargs)
{
	size_t name = strcspn(devargs, ",");

	return isxdigit((unsigned char)devargs[0]) && memchr(devargs, ':', name);
}

bool eal_start(struct port *port, const char *devargs)
{
	char *arguments[16], lcores[32], memory[16];
	bool verbose = getenv("ACCEL_DPDK_LOG");
	cpu_set_t allowed;
	int count = 0;

	if (!verbose)
		rte_openlog_stream(
			fopencookie(NULL, "w", (cookie_io_functions_t){ .write = keep_complaint }));
	sched_getaffinity(0, sizeof(allowed), &allowed);
	snprintf(lcores, sizeof(lcores), "--lcores=0@%d", sched_getcpu());
	snprintf(memory, sizeof(memory), "-m%d", MEMORY_MIB);

	arguments[count++] = "accel-fastpath";
	arguments[count++] = lcores;
	arguments[count++] = "--no-telemetry";
	arguments[count++] = verbose ? "--log-level=debug" : "--log-level=error";
	if (has_huge_pages()) {
		arguments[count++] = "--in-memory";
	} else {
		arguments[count++] = "--no-huge";
		arguments[count++] = "--no-shconf";
		arguments[count++] = memory;
	}
	if (is_pci_address(devargs)) {
		arguments[count++] = "--allow";
	} else {
		arguments[count++] = "--no-pci";
		arguments[count++] = "--vdev";
	}
	arguments[count++] = (char *)devargs;
	arguments[count] = NULL;

	if (rte_eal_init(count, arguments) < 0)
		return port_fail(
			port,
			"DPDK cannot start with '%s': %s; check the device's name and arguments",
			devargs, rte_strerror(rte_errno));
	/* DPDK has pinned this thread to one CPU. The scheduler may choose among all that are ours.
	 */
	sched_setaffinity(0, sizeof(allowed), &allowed);
	return true;
}
