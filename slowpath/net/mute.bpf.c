/* The BPF programs that mute.c applies to the kernel's socket of a connection that accel carries.
 */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "slowpath/net/mute_bpf.h"

#define TCP_BYTES 20

/* The muted sockets, each at the number of acceld's descriptor for it. acceld sets the size. */
struct {
	__uint(type, BPF_MAP_TYPE_SOCKMAP);
	__type(key, __u32);
	__type(value, __u64);
} muted SEC(".maps");

/* One deaf listener. */
struct {
	__uint(type, BPF_MAP_TYPE_SOCKMAP);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, __u64);
} stand_in SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 256 * 1024);
} strays SEC(".maps");

/* The argument and the result of read_numbers(). */
__u32 asked;
struct sequence_numbers numbers;

/* The tuple that is between its old socket and its new one, or zeros. */
struct mute_tuple moving;

/* Makes a write to a muted socket fail with EACCES. Its bytes would never be sent. */
SEC("sk_msg")
int refuse_write(struct sk_msg_md *message)
{
	return SK_DROP;
}

static __always_inline void read_ip(struct __sk_buff *packet, struct stray_report *report)
{
	struct mute_tuple *tuple = &report->tuple;
	struct ipv6hdr v6;
	struct iphdr v4;

	if (packet->protocol == bpf_htons(ETH_P_IPV6)) {
		bpf_skb_load_bytes_relative(packet, 0, &v6, sizeof(v6), BPF_HDR_START_NET);
		__builtin_memcpy(tuple->local, &v6.daddr, sizeof(tuple->local));
		__builtin_memcpy(tuple->remote, &v6.saddr, sizeof(tuple->remote));
		report->ttl = v6.hop_limit;
	} else {
		bpf_skb_load_bytes_relative(packet, 0, &v4, sizeof(v4), BPF_HDR_START_NET);
		*tuple = (struct mute_tuple){ { 0, 0, bpf_htonl(0xffff), v4.daddr },
					      { 0, 0, bpf_htonl(0xffff), v4.saddr } };
		report->ttl = v4.ttl;
	}
}

/* The filter of a deaf socket. It drops each segment, and reports it to acceld. */
SEC("socket")
int report_stray(struct __sk_buff *packet)
{
	struct stray_report *report = bpf_ringbuf_reserve(&strays, sizeof(*report), 0);
	__u64 length = packet->len;

	if (!report)
		return 0;
	read_ip(packet, report);
	report->at = bpf_ktime_get_ns();
	report->ifindex = packet->ingress_ifindex;
	report->length = (__u32)length;
	bpf_skb_load_bytes(packet, 0, &report->tuple.remote_port, sizeof(__u16));
	bpf_skb_load_bytes(packet, sizeof(__u16), &report->tuple.local_port, sizeof(__u16));
	if (length > STRAY_BYTES)
		length = STRAY_BYTES;
	/* Keeps the compiler from rewriting the bounds into a form that the verifier cannot follow.
	 */
	asm volatile("" : "+r"(length));
	if (length >= TCP_BYTES)
		bpf_skb_load_bytes(packet, 0, report->segment, length);
	bpf_ringbuf_submit(report, 0);
	return 0;
}

/* Run by BPF_PROG_TEST_RUN, and never attached. Returns whether the socket is still established. */
SEC("tc")
int read_numbers(struct __sk_buff *unused)
{
	__u32 key = asked;
	struct bpf_sock *sock = bpf_map_lookup_elem(&muted, &key);
	struct bpf_tcp_sock *tcp;
	int established = 0;

	if (!sock)
		return 0;
	tcp = bpf_tcp_sock(sock);
	if (tcp) {
		numbers.rcv_nxt = tcp->rcv_nxt;
		numbers.snd_nxt = tcp->snd_nxt;
		numbers.snd_una = tcp->snd_una;
		numbers.ecn_flags = tcp->ecn_flags;
		numbers.bytes_received = tcp->bytes_received;
		established = sock->state == BPF_TCP_ESTABLISHED;
	}
	bpf_sk_release(sock);
	return established;
}

/*
 * Runs for each segment that matches no connection. It gives those of the tuple that is `moving` to
 * the deaf listener, where the kernel would answer with a reset. The ports tell the tuple well
 * enough: another one's segment is only reported, and acceld gives it to the kernel again.
 */
SEC("sk_lookup")
int cover_gap(struct bpf_sk_lookup *lookup)
{
	struct bpf_sock *listener;
	__u32 key = 0;

	if (lookup->protocol != IPPROTO_TCP || !moving.local_port ||
	    lookup->local_port != bpf_ntohs(moving.local_port) ||
	    lookup->remote_port != moving.remote_port)
		return SK_PASS;
	listener = bpf_map_lookup_elem(&stand_in, &key);
	if (listener) {
		bpf_sk_assign(lookup, listener, 0);
		bpf_sk_release(listener);
	}
	return SK_PASS;
}
