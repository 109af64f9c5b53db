/* On a shared interface: takes accel's segments, and passes all else to the kernel. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/tcp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "slowpath/net/steer.h"

#define FRAGMENT_BITS 0x3fff
#define V4_MAPPED(address)                       \
	{                                        \
		0, 0, bpf_htonl(0xffff), address \
	}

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
	__type(value, __u32);
} listeners SEC(".maps");

static __always_inline int has_listener(__u32 address, __u16 port)
{
	struct steer_listener key = { V4_MAPPED(address), port };

	return bpf_map_lookup_elem(&listeners, &key) != NULL;
}

SEC("xdp")
int xsk_def_prog(struct xdp_md *context)
{
	void *end = (void *)(long)context->data_end;
	struct ethhdr *ethernet = (void *)(long)context->data;
	struct iphdr *ip = (void *)(ethernet + 1);
	struct tcphdr *tcp;

	if ((void *)(ip + 1) > end || ethernet->h_proto != bpf_htons(ETH_P_IP) ||
	    ip->protocol != IPPROTO_TCP || ip->frag_off & bpf_htons(FRAGMENT_BITS))
		return XDP_PASS;
	tcp = (void *)((__u32 *)ip + ip->ihl);
	if ((void *)(tcp + 1) > end)
		return XDP_PASS;

	struct steer_flow flow = { V4_MAPPED(ip->daddr), V4_MAPPED(ip->saddr), tcp->dest,
				   tcp->source };

	/* With no fast path the segment is dropped: the kernel would answer it with a reset. */
	if (bpf_map_lookup_elem(&flows, &flow))
		return (int)bpf_redirect_map(&xsks_map, context->rx_queue_index, XDP_DROP);
	if (tcp->syn && !tcp->ack &&
	    (has_listener(ip->daddr, tcp->dest) || has_listener(0, tcp->dest)))
		return (int)bpf_redirect_map(&xsks_map, context->rx_queue_index, XDP_PASS);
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
