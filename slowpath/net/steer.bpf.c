/*
 * The XDP program of a shared interface. It redirects accel's segments to the fast path, and passes
 * all else to the kernel.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "slowpath/net/steer.h"

#define FRAGMENT_BITS 0x3fff
#define ICMP_BYTES 8

/* The ICMP errors that TCP acts on. */
#define IS_ERROR_V4(type) ((type) == 3 || (type) == 11)
#define IS_ERROR_V6(type) ((type) >= 1 && (type) <= 3)

/*
 * acceld attaches this through a BPF link, so that it stays across restarts of the fast path and
 * goes with acceld, however that ends. DPDK's driver must then not load its own. libxdp, under the
 * driver, adopts an attached program that has these three names, and puts its sockets in the map.
 */
int xsk_def_prog(struct xdp_md *context);

__uint(xsk_prog_version, 1) SEC("xdp_metadata");

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, STEER_QUEUES);
	__type(key, __u32);
	__type(value, __u32);
} xsks_map SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, STEER_FLOWS);
	__type(key, struct steer_flow);
	__type(value, __u32);
} flows SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, STEER_LISTENERS);
	__type(key, struct steer_listener);
	__type(value, struct steer_listening);
} listeners SEC(".maps");

/* Returns what follows the IP header, or NULL. The addresses are those of an arriving packet. */
static __always_inline void *read_ip(void *at, void *end, int v6, __u32 to[4], __u32 from[4],
				     __u8 *protocol)
{
	struct ipv6hdr *ip6 = at;
	struct iphdr *ip4 = at;

	if (v6) {
		if ((void *)(ip6 + 1) > end)
			return NULL;
		__builtin_memcpy(to, &ip6->daddr, sizeof(ip6->daddr));
		__builtin_memcpy(from, &ip6->saddr, sizeof(ip6->saddr));
		*protocol = ip6->nexthdr;
		return ip6 + 1;
	}
	if ((void *)(ip4 + 1) > end || ip4->frag_off & bpf_htons(FRAGMENT_BITS))
		return NULL;
	to[2] = from[2] = bpf_htonl(0xffff);
	to[3] = ip4->daddr;
	from[3] = ip4->saddr;
	*protocol = ip4->protocol;
	return (__u32 *)ip4 + ip4->ihl;
}

/* Whether it is an error that quotes a segment of one of accel's connections. */
static __always_inline int is_our_error(__u8 *icmp, void *end, int v6)
{
	struct steer_flow flow = { 0 };
	__u8 protocol = 0;
	__u16 *ports;

	if ((void *)(icmp + ICMP_BYTES) > end ||
	    !(v6 ? IS_ERROR_V6(icmp[0]) : IS_ERROR_V4(icmp[0])))
		return 0;
	ports = read_ip(icmp + ICMP_BYTES, end, v6, flow.remote, flow.local, &protocol);
	if (!ports || protocol != IPPROTO_TCP || (void *)(ports + 2) > end)
		return 0;
	flow.local_port = ports[0];
	flow.remote_port = ports[1];
	return bpf_map_lookup_elem(&flows, &flow) != NULL;
}

static __always_inline int kernel_has(struct xdp_md *context, const struct steer_flow *flow, int v6)
{
	struct bpf_sock_tuple tuple = { 0 };
	struct bpf_sock *sock;
	int found;

	if (v6) {
		__builtin_memcpy(tuple.ipv6.saddr, flow->remote, sizeof(flow->remote));
		__builtin_memcpy(tuple.ipv6.daddr, flow->local, sizeof(flow->local));
		tuple.ipv6.sport = flow->remote_port;
		tuple.ipv6.dport = flow->local_port;
	} else {
		tuple.ipv4 = (typeof(tuple.ipv4)){ flow->remote[3], flow->local[3],
						   flow->remote_port, flow->local_port };
	}
	sock = bpf_skc_lookup_tcp(context, &tuple, v6 ? sizeof(tuple.ipv6) : sizeof(tuple.ipv4),
				  BPF_F_CURRENT_NETNS, 0);
	if (!sock)
		return 0;
	found = sock->state != BPF_TCP_LISTEN;
	bpf_sk_release(sock);
	return found;
}

/*
 * Whether the segment is for one of accel's listeners: a SYN or, while SYN cookies are outstanding,
 * an ACK that may answer one.
 */
static __always_inline int is_for_listener(struct xdp_md *context, const struct steer_flow *flow,
					   int v6, int syn)
{
	struct steer_listener key = { .port = flow->local_port };
	struct steer_listening *listening;

	__builtin_memcpy(key.address, flow->local, sizeof(key.address));
	listening = bpf_map_lookup_elem(&listeners, &key);
	if (!listening) {
		key.address[0] = key.address[1] = key.address[3] = 0;
		key.address[2] = v6 ? 0 : bpf_htonl(0xffff);
		listening = bpf_map_lookup_elem(&listeners, &key);
	}
	return listening &&
	       (syn || (listening->cookies_until && listening->cookies_until > bpf_ktime_get_ns() &&
			!kernel_has(context, flow, v6)));
}

static __always_inline int steer(struct xdp_md *context, void *ip, void *end, int v6)
{
	struct steer_flow flow = { 0 };
	__u8 protocol = 0;
	struct tcphdr *tcp = read_ip(ip, end, v6, flow.local, flow.remote, &protocol);

	if (!tcp)
		return XDP_PASS;
	if (protocol == (v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP) && is_our_error((__u8 *)tcp, end, v6))
		return (int)bpf_redirect_map(&xsks_map, context->rx_queue_index, XDP_PASS);
	if (protocol != IPPROTO_TCP || (void *)(tcp + 1) > end)
		return XDP_PASS;
	flow.local_port = tcp->dest;
	flow.remote_port = tcp->source;

	/* With no fast path the segment is dropped: the kernel would answer it with a reset. */
	if (bpf_map_lookup_elem(&flows, &flow))
		return (int)bpf_redirect_map(&xsks_map, context->rx_queue_index, XDP_DROP);
	if (tcp->syn != tcp->ack && !tcp->rst && is_for_listener(context, &flow, v6, tcp->syn))
		return (int)bpf_redirect_map(&xsks_map, context->rx_queue_index, XDP_PASS);
	return XDP_PASS;
}

SEC("xdp")
int xsk_def_prog(struct xdp_md *context)
{
	void *end = (void *)(long)context->data_end;
	struct ethhdr *ethernet = (void *)(long)context->data;

	if ((void *)(ethernet + 1) > end)
		return XDP_PASS;
	if (ethernet->h_proto == bpf_htons(ETH_P_IP))
		return steer(context, ethernet + 1, end, 0);
	if (ethernet->h_proto == bpf_htons(ETH_P_IPV6))
		return steer(context, ethernet + 1, end, 1);
	return XDP_PASS;
}

/* Set by acceld before it loads this. */
const volatile __u32 interface_index;

/* On the tap of inject.c: the frame arrives on the shared interface again, beyond XDP. */
SEC("tc")
int give_back(struct __sk_buff *frame)
{
	return (int)bpf_redirect(interface_index, BPF_F_INGRESS);
}
