#include "placement.h"
#include "../suite.h"

static const char *role = "accept";
static const char *local;
static const char *peer;

static _Noreturn void reject(const char *problem, const char *value)
{
	print_error("%s: %s%s; see --help\n", program_invocation_short_name, problem, value);
	exit(EXIT_USAGE);
}

bool placement_take_option(int option)
{
	switch (option) {
	case 'r':
		role = optarg;
		return true;
	case 'n':
		placement.peer_namespace = optarg;
		return true;
	case 'a':
		local = optarg;
		return true;
	case 'p':
		peer = optarg;
		return true;
	case 'x':
		placement.expect_accel = true;
		return true;
	default:
		return false;
	}
}

/* A host with the address A.B.C.D also has 2001:db8:4::A.B.C.D. Without @text, it is loopback. */
static void parse_addresses(const char *text, struct in_addr *ipv4, struct in6_addr *ipv6)
{
	if (inet_pton(AF_INET, text ?: "127.0.0.1", ipv4) != 1)
		reject("not an IPv4 address: ", text);
	inet_pton(AF_INET6, text ? "2001:db8:4::" : "::1", ipv6);
	if (text)
		ipv6->s6_addr32[3] = ipv4->s_addr;
}

void placement_settle(void)
{
	placement.tested_connects = strcmp(role, "connect") == 0;
	if (!placement.tested_connects && strcmp(role, "accept") != 0)
		reject("unknown role: ", role);
	if (!placement.peer_namespace != !local || !local != !peer)
		reject("--peer-netns, --local-address and --peer-address go together", "");
	if (placement.peer_namespace && access(placement.peer_namespace, R_OK) != 0)
		reject("cannot read the namespace ", placement.peer_namespace);
	parse_addresses(local, &placement.local_address, &placement.local_ipv6);
	parse_addresses(peer, &placement.peer_address, &placement.peer_ipv6);
}

void exec_case(const char *name, bool expect_accel)
{
	const char *words[16] = { "socket-suite", "--in-process", name, "--role", role };
	const char *const away[] = { "--peer-netns", placement.peer_namespace, "--local-address",
				     local,	     "--peer-address",	       peer };
	size_t count = 5;

	for (size_t i = 0; placement.peer_namespace && i < COUNT(away); i++)
		words[count++] = away[i];
	if (expect_accel)
		words[count] = "--expect-accel";
	must(execv("/proc/self/exe", (char **)words));
	abort();
}
