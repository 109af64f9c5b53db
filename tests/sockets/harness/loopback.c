#include "../suite.h"
#include "raw.h"

#include <sched.h>

void stay_on_this_cpu(void)
{
	cpu_set_t here;

	CPU_ZERO(&here);
	CPU_SET(must(sched_getcpu()), &here);
	must(sched_setaffinity(0, sizeof(here), &here));
}

/* One CPU delivers its loopback packets in order, so these datagrams follow the segments. */
void drain_loopback(void)
{
	static int echo = -1;
	char byte = 0;

	if (echo < 0) {
		echo = must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
		must(bind_to(echo, (struct sockaddr_in){
					   AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) }));
		must(connect_to(echo, own_name(echo)));
	}
	for (int round = 0; round < 3; round++) {
		must(RAW(write, echo, &byte, 1));
		must(RAW(read, echo, &byte, 1));
	}
}

uint64_t kernel_received(int fd)
{
	/* glibc's struct tcp_info ends before these fields. */
	struct {
		struct tcp_info start;
		uint64_t pacing_rate, max_pacing_rate, bytes_acked, bytes_received;
	} info;
	socklen_t length = sizeof(info);

	_Static_assert(offsetof(typeof(info), bytes_received) == 128, "as in linux/tcp.h");
	must(raw_call(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, (long)&info, (long)&length));
	return info.bytes_received;
}
