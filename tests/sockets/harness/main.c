#include "../suite.h"
#include "runner.h"

#include <getopt.h>
#include <stdio.h>

static const char usage[] =
	"usage: socket-suite [OPTION]... [GROUP | GROUP/CASE]...\n"
	"Checks TCP socket behaviour. Names may be globs; without any, every case runs.\n"
	"Run it in a network namespace of its own, with the loopback interface up.\n"
	"\n"
	"  --role accept|connect  the tested end's side of each pair (default accept)\n"
	"  --peer-netns PATH      make the peers there, as plain Linux sockets; needs both:\n"
	"  --local-address IPV4     the tested end's address, in this namespace\n"
	"  --peer-address IPV4      the peers' address, in theirs\n"
	"  --expect-accel         fail a case whose tested end is a kernel connection\n"
	"  --list                 print the names of the cases\n"
	"  --in-process NAME      run one case in this process, as for a debugger\n";

static const struct option options[] = {
	{ "role", required_argument, NULL, 'r' },
	{ "peer-netns", required_argument, NULL, 'n' },
	{ "local-address", required_argument, NULL, 'a' },
	{ "peer-address", required_argument, NULL, 'p' },
	{ "expect-accel", no_argument, NULL, 'x' },
	{ "list", no_argument, NULL, 'l' },
	{ "in-process", required_argument, NULL, 'i' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

static _Noreturn void reject(const char *problem, const char *value)
{
	print_error("socket-suite: %s%s; see --help\n", problem, value);
	exit(EXIT_USAGE);
}

static struct in_addr parse_address(const char *text)
{
	struct in_addr address;

	if (inet_pton(AF_INET, text, &address) != 1)
		reject("not an IPv4 address: ", text);
	return address;
}

static void settle_placement(const char *role, const char *local, const char *peer)
{
	placement.tested_connects = strcmp(role, "connect") == 0;
	if (!placement.tested_connects && strcmp(role, "accept") != 0)
		reject("unknown role: ", role);
	if (!placement.peer_namespace != !local || !local != !peer)
		reject("--peer-netns, --local-address and --peer-address go together", "");
	if (placement.peer_namespace && access(placement.peer_namespace, R_OK) != 0)
		reject("cannot read the namespace ", placement.peer_namespace);
	placement.local_address = parse_address(local ? local : "127.0.0.1");
	placement.peer_address = parse_address(peer ? peer : "127.0.0.1");
}

int main(int argc, char **argv)
{
	const char *role = "accept";
	const char *local = NULL;
	const char *peer = NULL;
	const char *single_case = NULL;
	bool list = false;
	int option;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		switch (option) {
		case 'r':
			role = optarg;
			break;
		case 'n':
			placement.peer_namespace = optarg;
			break;
		case 'a':
			local = optarg;
			break;
		case 'p':
			peer = optarg;
			break;
		case 'x':
			placement.expect_accel = true;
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
			return EXIT_USAGE;
		}
	}
	settle_placement(role, local, peer);

	struct selection selection = { argv + optind, argc - optind };

	if (single_case)
		return run_case_here(single_case);
	return list ? list_cases(selection) : run_cases(selection, argv);
}
