/*
 * The programs that pick accel's frames out of a shared interface's traffic, at its tc ingress hook
 * or in XDP. They take the segments of connections that have been taken over, and the ICMP errors
 * about those. All else goes on to the kernel.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "slowpath/net/steer.h"

#define FRAGMENT_BITS 0x3fff
#define ICMP_BYTES 8
#define JUMBO_OPTION_BYTES 8

/* The ICMP errors that TCP acts on. */
#define IS_ERROR_V4(type) ((type) == 3 || (type) == 11)
#define IS_ERROR_V6(type) ((type) >= 1 && (type) <= 3)

/* The sizes of a ring's records, with the kernel's header. BIG TCP needs a little over 512 KiB. */
#define SMALLEST_RECORD 128
#define LARGEST_RECORD (1 << 20)
#define RECORD_OVERHEAD (BPF_RINGBUF_HDR_SZ + sizeof(struct frame_record) + ETH_HLEN)

struct steer_interface interfaces[STEER_INTERFACES];
__u64 dropped_port_full, dropped_too_long;

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, STEER_FLOWS);
	__type(key, struct steer_flow);
	__type(value, struct steer_entry);
} flows SEC(".maps");

enum hook {
	TC,
	XDP
};

/* A packet that is being read. */
struct packet {
	void *context;
	enum hook hook;
	int v6;
	__u32 at;     /* the offset of the next header */
	int protocol; /* of what follows the IP header */
	__u32 tcp_checksum_at;
};

static __always_inline int load(const struct packet *packet, void *to, __u32 length)
{
	return !(packet->hook == XDP ? bpf_xdp_load_bytes(packet->context, packet->at, to, length)
				     : bpf_skb_load_bytes(packet->context, packet->at, to, length));
}

/* Reads an IP header and moves past it. Returns the protocol that follows, or -1. */
static __always_inline int read_ip(struct packet *packet, __u32 to[4], __u32 from[4])
{
	struct ipv6hdr ip6;
	struct iphdr ip4;

	if (!packet->v6) {
		if (!load(packet, &ip4, sizeof(ip4)) || ip4.frag_off & bpf_htons(FRAGMENT_BITS))
			return -1;
		to[2] = from[2] = bpf_htonl(0xffff);
		to[3] = ip4.daddr;
		from[3] = ip4.saddr;
		packet->at += ip4.ihl * 4;
		return ip4.protocol;
	}
	if (!load(packet, &ip6, sizeof(ip6)))
		return -1;
	__builtin_memcpy(to, &ip6.daddr, sizeof(ip6.daddr));
	__builtin_memcpy(from, &ip6.saddr, sizeof(ip6.saddr));
	packet->at += sizeof(ip6);
	/* BIG TCP keeps its length in a hop-by-hop option. */
	if (ip6.nexthdr == IPPROTO_HOPOPTS && !ip6.payload_len && load(packet, &ip6.nexthdr, 1))
		packet->at += JUMBO_OPTION_BYTES;
	return ip6.nexthdr;
}

/* The entry of the connection whose segment an ICMP error quotes, or NULL. */
static __always_inline struct steer_entry *find_for_error(struct packet *packet)
{
	struct steer_flow flow = { 0 };
	__u8 type;

	if (!load(packet, &type, 1) || !(packet->v6 ? IS_ERROR_V6(type) : IS_ERROR_V4(type)))
		return NULL;
	packet->at += ICMP_BYTES;
	if (read_ip(packet, flow.remote, flow.local) != IPPROTO_TCP ||
	    !load(packet, &flow.local_port, 2 * sizeof(__u16)))
		return NULL;
	return bpf_map_lookup_elem(&flows, &flow);
}

/* The entry of the connection that the packet belongs to, or NULL if it is the kernel's. */
static __always_inline struct steer_entry *find(struct packet *packet, __u32 interface)
{
	struct steer_flow flow = { 0 };
	struct steer_entry *entry;
	struct tcphdr tcp;

	packet->protocol = read_ip(packet, flow.local, flow.remote);
	if (packet->protocol == (packet->v6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP))
		return find_for_error(packet);
	if (packet->protocol != IPPROTO_TCP || !load(packet, &tcp, sizeof(tcp)))
		return NULL;
	packet->tcp_checksum_at = packet->at + offsetof(struct tcphdr, check);
	flow.local_port = tcp.dest;
	flow.remote_port = tcp.source;
	entry = bpf_map_lookup_elem(&flows, &flow);
	return entry && !tcp.syn && entry->interface == interface ? entry : NULL;
}

static __always_inline int is_ip(__u32 ethertype)
{
	return ethertype == bpf_htons(ETH_P_IP) || ethertype == bpf_htons(ETH_P_IPV6);
}

/* The flag is read first, so that CPUs do not fight over its cache line. */
static __always_inline void note_arrival(volatile __u8 *flag, const struct packet *packet)
{
	if (packet->protocol == IPPROTO_TCP && !*flag)
		*flag = 1;
}

/* Steering by tc. */

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, FRAME_RINGS_MAX);
	__type(key, __u32);
	__array(
		values, struct {
			__uint(type, BPF_MAP_TYPE_RINGBUF);
			__uint(max_entries, 1 << 16);
		});
} rings SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, FRAME_RINGS_MAX);
	__type(key, __u32);
	__type(value, struct ring_reader);
} readers SEC(".maps");

/*
 * Where the IP header starts on an interface with no Ethernet header. Some tunnels leave their
 * outer headers in front of it.
 */
static __always_inline __u32 find_bare_ip(struct __sk_buff *skb, int v6)
{
	__u16 words[3] = { 0 };
	__u32 length;

	bpf_skb_load_bytes_relative(skb, 0, words, sizeof(words), BPF_HDR_START_NET);
	length = bpf_ntohs(v6 ? words[2] : words[1]);
	return length ? skb->len - length - (v6 ? sizeof(struct ipv6hdr) : 0) : 0;
}

/*
 * Whether a sender on this machine has left the checksum for a device to finish. No helper tells,
 * but the kernel skips an update of such a checksum. This spoils any other frame.
 */
static __always_inline int is_unfinished(struct __sk_buff *skb, __u32 checksum_at)
{
	__u16 before, after;

	return !bpf_skb_load_bytes(skb, checksum_at, &before, sizeof(before)) &&
	       !bpf_l4_csum_replace(skb, checksum_at, 0, 1, sizeof(__u16)) &&
	       !bpf_skb_load_bytes(skb, checksum_at, &after, sizeof(after)) && before == after;
}

/* The kernel checks sums only after tc. Call this once the segment has been copied. */
static __always_inline __u8 judge_checksum(struct __sk_buff *skb, const struct packet *packet,
					   const struct steer_interface *interface)
{
	if (packet->protocol != IPPROTO_TCP)
		return RECORD_UNCHECKED;
	if (skb->gso_size || bpf_csum_level(skb, BPF_CSUM_LEVEL_QUERY) >= 0)
		return RECORD_VERIFIED;
	if (interface->is_veth)
		return RECORD_MAY_BE_PARTIAL;
	/* This update fails unless a NIC has summed the frame, which then is not unfinished. */
	return bpf_csum_update(skb, 0) < 0 && is_unfinished(skb, packet->tcp_checksum_at)
		       ? RECORD_VERIFIED
		       : RECORD_UNCHECKED;
}

/* Reserves a record with a copy of the IP packet that starts at @ip_at. Counts a failure. */
static __always_inline struct frame_record *copy_to_ring(struct __sk_buff *skb, __u32 ip_at,
							 void *ring)
{
	__u64 last_byte = skb->len - ip_at - 1, size = SMALLEST_RECORD;
	struct frame_record *record;

	/*
	 * The verifier wants a constant size on each path, and the length to be compared with it.
	 * It also wants a length above 0, which on Linux 6.1 it cannot learn from a test for 0.
	 */
	barrier_var(last_byte);
	while (last_byte >= size - RECORD_OVERHEAD) {
		if (size == LARGEST_RECORD) {
			__sync_fetch_and_add(&dropped_too_long, 1);
			return NULL;
		}
		size *= 2;
		barrier_var(size);
	}
	record = bpf_ringbuf_reserve(ring, size - BPF_RINGBUF_HDR_SZ, 0);
	if (!record) {
		__sync_fetch_and_add(&dropped_port_full, 1);
		return NULL;
	}
	record->length = ETH_HLEN + last_byte + 1;
	bpf_skb_load_bytes(skb, ip_at, record->frame + ETH_HLEN, last_byte + 1);
	return record;
}

static __always_inline void give_to_fast_path(const struct packet *packet, __u32 ip_at,
					      const struct steer_entry *entry, __u32 place)
{
	const struct steer_interface *interface = &interfaces[place];
	struct __sk_buff *skb = packet->context;
	__u32 key = entry->ring;
	struct ring_reader *reader = bpf_map_lookup_elem(&readers, &key);
	void *ring = bpf_map_lookup_elem(&rings, &key);
	struct frame_record *record = reader && ring ? copy_to_ring(skb, ip_at, ring) : NULL;

	if (!record)
		return;
	if (interface->has_ethernet)
		bpf_skb_load_bytes(skb, 0, record->frame, ETH_HLEN);
	else
		*(struct ethhdr *)record->frame = (struct ethhdr){ .h_proto = skb->protocol };
	record->interface = place;
	record->checksum = judge_checksum(skb, packet, interface);
	/*
	 * The reader sets its flag and then looks for a reserved record, and we do the reverse. The
	 * exchange is a full fence, so one of the two sees the other's write.
	 */
	bpf_ringbuf_submit(record, __sync_lock_test_and_set(&reader->is_asleep, 0)
					   ? BPF_RB_FORCE_WAKEUP
					   : BPF_RB_NO_WAKEUP);
}

SEC("tc")
int steer_by_tc(struct __sk_buff *skb)
{
	struct packet packet = { skb, TC, skb->protocol == bpf_htons(ETH_P_IPV6) };
	const struct steer_entry *entry;
	__u32 ip_at, tag = skb->tc_index;
	__u64 place = 0;

	if (skb->pkt_type != PACKET_HOST || skb->vlan_present || !is_ip(skb->protocol) ||
	    tag == TAG_FOR_KERNEL)
		return TC_ACT_UNSPEC;
	while (interfaces[place].index != skb->ifindex) {
		if (++place == STEER_INTERFACES)
			return TC_ACT_UNSPEC;
	}
	packet.at = ip_at =
		interfaces[place].has_ethernet ? ETH_HLEN : find_bare_ip(skb, packet.v6);
	entry = find(&packet, place);
	note_arrival(&interfaces[place].reached, &packet);
	if (!entry)
		return tag == TAG_PROBE ? TC_ACT_STOLEN : TC_ACT_UNSPEC;
	give_to_fast_path(&packet, ip_at, entry, place);
	/* The kernel gets its copy of an ICMP error. A segment is ours even if it found no room. */
	return packet.protocol == IPPROTO_TCP ? TC_ACT_STOLEN : TC_ACT_UNSPEC;
}

/*
 * A tc filter outlives the process that has attached it, so the filter is only a jump through this
 * map. The kernel empties the map when acceld's descriptor for it is closed, however acceld ends.
 * The filter then passes every frame, and the rings are freed.
 */
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u32);
} while_alive SEC(".maps");

SEC("tc")
int accel_filter(struct __sk_buff *skb)
{
	bpf_tail_call_static(skb, &while_alive, 0);
	return TC_ACT_UNSPEC;
}

/* Steering by XDP. */

/*
 * acceld attaches xsk_def_prog() through a BPF link, so that it stays across restarts of the fast
 * path and goes with acceld, however that ends. DPDK's driver must then not load its own. libxdp,
 * under the driver, adopts an attached program that has the next three names, and puts its sockets
 * in the map.
 */
__uint(xsk_prog_version, 1) SEC("xdp_metadata");

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, STEER_QUEUES);
	__type(key, __u32);
	__type(value, __u32);
} xsks_map SEC(".maps");

SEC("xdp")
int xsk_def_prog(struct xdp_md *context)
{
	const struct ethhdr *ethernet = (void *)(long)context->data;
	struct steer_interface *interface = &interfaces[0];
	struct packet packet = { context, XDP, .at = ETH_HLEN };
	const struct steer_entry *entry;

	if ((void *)(ethernet + 1) > (void *)(long)context->data_end || !is_ip(ethernet->h_proto))
		return XDP_PASS;
	for (int i = 0; i < ETH_ALEN; i++) {
		if (ethernet->h_dest[i] != interface->mac[i])
			return XDP_PASS;
	}
	packet.v6 = ethernet->h_proto == bpf_htons(ETH_P_IPV6);
	entry = find(&packet, 0);
	/*
	 * Some devices pass the program on to others below them, as Azure's do. The kernel would
	 * drop a redirected frame that has come by any device or queue but the socket's own.
	 */
	if (context->ingress_ifindex != interface->index ||
	    context->rx_queue_index >= interface->queues) {
		note_arrival(&interface->missed, &packet);
		return XDP_PASS;
	}
	note_arrival(&interface->reached, &packet);
	if (!entry)
		return XDP_PASS;
	if (bpf_redirect_map(&xsks_map, context->rx_queue_index, XDP_DROP) == XDP_REDIRECT)
		return XDP_REDIRECT;
	__sync_fetch_and_add(&dropped_port_full, 1);
	return XDP_DROP;
}

/*
 * acceld runs this on a frame of its own, with BPF_PROG_TEST_RUN. The frame then arrives on the
 * interface cb[0], with the tag cb[1].
 */
SEC("tc")
int inject(struct __sk_buff *skb)
{
	skb->tc_index = skb->cb[1];
	return (int)bpf_clone_redirect(skb, skb->cb[0], BPF_F_INGRESS);
}
