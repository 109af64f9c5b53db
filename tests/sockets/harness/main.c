#include "../suite.h"
#include "runner.h"

#include <getopt.h>
#include <stdio.h>

static const char usage[] =
	"usage: socket-suite [OPTION]... [GROUP | GROUP/CASE]...\n"
	"Checks TCP socket behaviour. Names may be globs; without any, every case runs.\n"
	"Run it in a network namespace of its own, with the loopback interface up.\n"
	"\n" PLACEMENT_USAGE
	"  --expect-rings         fail a case of local_* whose bytes do not get into rings\n"
	"  --list                 print the names of the cases\n"
	"  --in-process NAME      run one case in this process, as for a debugger\n";

static const struct option options[] = {
	PLACEMENT_OPTIONS,
	{ "expect-rings", no_argument, NULL, 'g' },
	{ "list", no_argument, NULL, 'l' },
	{ "in-process", required_argument, NULL, 'i' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

int main(int argc, char **argv)
{
	const char *single_case = NULL;
	bool list = false;
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		switch (option) {
		case 'g':
			placement.expect_rings = true;
			break;
		case 'l':
			list = true;
			break;
		case 'i':
			single_case = optarg;
			break;
		case 'h':
			print_message("%s", usage);
			return EXIT_SUCCESS;
		default:
			if (!placement_take_option(option))
				return EXIT_USAGE;
		}
	}
	placement_settle();

	struct selection selection = { argv + optind, argc - optind };

	if (single_case)
		return run_case_here(single_case);
	return list ? list_cases(selection) : run_cases(selection, argv);
}
