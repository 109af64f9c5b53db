"""acceld's side of takeover and hand-back (docs/takeover.md).

The tests send the shim's requests themselves, so each move happens at a known point. They map no
arena, so what the fast path has received is read from the socket that a hand-back makes.
"""

import contextlib
import ctypes
import errno
import os
import select
import signal
import socket
import struct
import sys
import time
from socket import IPPROTO_IP, IPPROTO_IPV6, IPPROTO_TCP, SOL_SOCKET

import pytest

from lab import IPV4, IPV6, wait_for
from lab.networks import LINK
from lab.waiting import TIMEOUT
from support import protocol
from support.cgroups import INGRESS, filtered
from support.ends import PORT, make_pair, start_accel
from support.frames import IP, IP_CHECKSUM, IP_LENGTH, TCP, Forger, ones_complement_sum, with_u16
from support.members import NOT_NOW, USE_KERNEL, USER, Broker, acting_as
from support.restarts import receive
from support.users import OPEN_TO_USERS

ON_INTERFACE, ON_PORT, BUSY = -errno.EREMOTE, -errno.EREMOTEIO, -errno.EBUSY
SO_ATTACH_FILTER = SO_GET_FILTER = 26
SO_SNDBUFFORCE, SO_PASSPIDFD = 32, 76
SO_MAX_PACING_RATE, IP_MINTTL, TCP_MD5SIG, IPPROTO_MPTCP = 47, 21, 14, 262
PTRACE_DETACH, PTRACE_SYSCALL, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 24, 0x4206, 0x4207
ESTABLISHED, ECN = 1, 8
MARK = 0x51

STATEFUL = """table inet guard {
    chain in { type filter hook input priority 0; ct state invalid drop; %s }
    chain out { type filter hook output priority 0; ct state invalid drop; }
}"""


class Scene(Broker):
    """A server's host under acceld, a Linux peer, and an attached program of an ordinary user."""

    def __init__(self, lab, netdev="tc", *options):
        pair = make_pair(lab, netdev)
        start_accel(pair.server, netdev, *OPEN_TO_USERS, *options)
        super().__init__(pair.server)
        self.far = pair.client
        self.family = socket.AF_INET6 if lab.family is IPV6 else socket.AF_INET
        self.attach()

    def attach(self):
        self.program = self.dial(USER)
        assert self.program.ask(protocol.ATTACH) == 0
        for fd in self.program.fds:
            os.close(fd)

    def keep(self, sock):
        sock.settimeout(TIMEOUT)
        return self.cleanup.enter_context(sock)

    def far_socket(self):
        with self.far.entered():
            return self.keep(socket.socket(self.family))

    def listener(self, family=None, kind=0):
        listener = self.socket(family or self.family, socket.SOCK_STREAM, kind, user=USER)
        listener.setsockopt(SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", PORT))
        listener.listen()
        return listener

    def accept(self, listener):
        with acting_as(USER):
            return self.keep(listener.accept()[0])

    def incoming(self, listener=None, peer=None):
        """Returns our end of a new connection, and the peer's. The listener is closed."""
        with listener or self.listener() as listener:
            peer = peer or self.far_socket()
            peer.connect((self.host.address, PORT))
            return self.accept(listener), peer

    def outgoing(self, sock=None):
        sock = self.keep(sock or self.socket(self.family, user=USER))
        with self.far_socket() as listener:
            listener.bind(("", 0))
            listener.listen()
            sock.connect((self.far.address, listener.getsockname()[1]))
            return sock, self.keep(listener.accept()[0])

    def ask_to_take(self, *files):
        """Returns the endpoint, or a negative errno."""
        request = protocol.request(self.version, protocol.TAKE_OVER)
        socket.send_fds(self.program.control, [request], [file.fileno() for file in files])
        reply = self.program.receive()
        return reply.result or reply.id

    def take(self, sock):
        def taken():
            result = self.ask_to_take(sock)
            assert result > 0 or result in (BUSY, NOT_NOW), os.strerror(-result)
            return max(result, 0)

        endpoint = wait_for(taken, "a takeover")
        assert is_muted(sock)
        return endpoint

    def collect(self, endpoint):
        """Waits for a hand-back, and returns its socket."""
        wait_for(lambda: self.program.ask(protocol.COLLECT, id=endpoint) == 0, "a hand-back")
        return self.keep(socket.socket(fileno=self.program.fds[0]))

    def hand_back(self, endpoint):
        assert self.program.ask(protocol.HAND_BACK, id=endpoint) == 0
        return self.collect(endpoint)

    def feed(self, peer, data):
        """Has the fast path receive `data`."""
        before = self.host.stats()["rx_bytes"]
        peer.sendall(data)
        self.host.daemon.wait_for_stats(rx_bytes=before + len(data))

    def info(self, endpoint):
        self.program.control.send(protocol.request(self.version, protocol.INFO, endpoint))
        return Info(self.program.control.recv(protocol.LONGEST_REPLY)[protocol.HEADER.size + 8:])

    def sockets(self, *selection):
        return self.host.run(["ss", "-Htn", *selection])

    def assert_no_resets(self):
        assert self.far.kernel_counter("TcpEstabResets") == 0
        assert self.far.kernel_counter("TcpOutRsts") == 0


class Info:
    """Some of struct tcp_info."""

    def __init__(self, data):
        self.state, self.retransmits, options, self.scales = struct.unpack_from("BxB2xBB", data)
        self.options = options & 0xF  # timestamps, SACK, scaling and ECN
        self.mss, self.rtt, self.cwnd = struct.unpack_from("16xI48xI8xI", data)
        self.bytes_acked, self.bytes_received = struct.unpack_from("120xQQ", data)


def kernel_info(sock):
    return Info(sock.getsockopt(IPPROTO_TCP, socket.TCP_INFO, 200))


def is_muted(sock):
    """The kernel refuses to show an eBPF filter."""
    try:
        sock.getsockopt(SOL_SOCKET, SO_GET_FILTER)
    except PermissionError:
        return True
    return False


def assert_talks(sock, peer):
    for sender, reader in ((sock, peer), (peer, sock)):
        data = os.urandom(5000)
        sender.sendall(data)
        assert receive(reader, len(data)) == data


@pytest.fixture(name="scene")
def scene_fixture(lab):
    with Scene(lab) as scene:
        yield scene


@pytest.mark.parametrize("netdev", ("tc", "packet"))
def test_a_connection_moves_back_and_forth_with_its_unread_bytes(lab, family, netdev):
    with Scene(lab, netdev) as scene:
        member = scene.join(USER)
        kinds = [scene.incoming(), scene.outgoing()]
        if family is IPV4:
            kinds.append(scene.incoming(scene.listener(socket.AF_INET6)))
        for sock, peer in kinds:
            names = sock.getsockname(), sock.getpeername()
            assert member.offer(sock) == (ON_INTERFACE if netdev == "tc" else ON_PORT)
            for _ in range(3):
                early, late = os.urandom(3000), os.urandom(20_000)
                peer.sendall(early)
                sock.recv(1, socket.MSG_PEEK)
                before = scene.host.stats()["rx_bytes"]
                endpoint = scene.take(sock)
                peer.sendall(late)
                scene.host.daemon.wait_for_stats(rx_bytes=before + len(early + late))
                sock = scene.hand_back(endpoint)
                assert (sock.getsockname(), sock.getpeername()) == names
                assert receive(sock, len(early + late)) == early + late
                assert_talks(sock, peer)
        moves = 3 * len(kinds)
        scene.assert_stats(connections_opened=moves, connections_taken_over=moves)
        scene.assert_stats(connections_handed_back=moves, connections=0, hand_back_failures=0)
        scene.assert_no_resets()


@pytest.mark.parametrize("timestamps", (0, 1))
def test_what_the_kernel_knew_of_the_connection_comes_along(lab, timestamps):
    lab.sysctls["net.ipv4.tcp_ecn"] = 1
    with Scene(lab) as scene:
        scene.far.sysctl("net.ipv4.tcp_timestamps", timestamps)
        sock, peer = scene.outgoing()
        assert_talks(sock, peer)
        endpoint = scene.take(sock)
        first, second = kernel_info(sock), scene.info(endpoint)
        assert vars(second) == vars(first) and first.options & ECN and first.bytes_acked == 5001

        third = scene.info(scene.take(scene.hand_back(endpoint)))
        assert (third.options, third.scales, third.mss) == (first.options, first.scales, first.mss)


def test_a_muted_socket_keeps_its_place_and_refuses_a_write(scene):
    sock, peer = scene.incoming()
    endpoint = scene.take(sock)

    with pytest.raises(PermissionError):
        sock.send(b"past the shim")
    assert kernel_info(sock).state == ESTABLISHED
    assert f":{PORT} " in scene.sockets("state", "established")
    assert f":{PORT} " in scene.host.daemon.control("connections").stdout
    assert_talks(scene.hand_back(endpoint), peer)
    assert not is_muted(sock)


def test_the_new_socket_has_the_owner_mark_and_options_of_the_old(scene):
    options = {
        (SOL_SOCKET, socket.SO_MARK): MARK,
        (SOL_SOCKET, socket.SO_REUSEADDR): 0,
        (IPPROTO_IP, socket.IP_TOS): 0x28,
        (SOL_SOCKET, socket.SO_PRIORITY): 9,
        (IPPROTO_IP, socket.IP_TTL): 17,
        (IPPROTO_TCP, socket.TCP_NODELAY): 1,
        (IPPROTO_TCP, socket.TCP_KEEPIDLE): 77,
    }
    sock, peer = scene.incoming()
    for option, value in options.items():
        sock.setsockopt(*option, value)
    sock.setsockopt(IPPROTO_TCP, socket.TCP_CONGESTION, b"reno")
    sock.setsockopt(SOL_SOCKET, socket.SO_BINDTODEVICE, LINK.encode())
    endpoint = scene.take(sock)
    peer.shutdown(socket.SHUT_WR)
    wait_for(lambda: scene.info(endpoint).state != ESTABLISHED, "the FIN")
    fresh = scene.hand_back(endpoint)

    assert {option: fresh.getsockopt(*option) for option in options} == options
    assert fresh.getsockopt(IPPROTO_TCP, socket.TCP_CONGESTION, 4) == b"reno"
    assert fresh.getsockopt(SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == LINK.encode() + b"\0"
    assert fresh.recv(1) == b""
    # The firewall goes by who made a socket, which a later change of its owner does not alter.
    owner = os.fstat(sock.fileno())
    chain = "type filter hook output priority 0; policy drop"
    rule = f"meta skuid {owner.st_uid} meta skgid {owner.st_gid} accept"
    scene.host.run(["nft", f"table ip guard {{ chain out {{ {chain}; {rule}; }}; }}"])
    fresh.sendall(b"from the owner")
    assert peer.recv(100) == b"from the owner" and os.fstat(fresh.fileno()).st_uid == USER


def listener_made_in(scene, cgroup, family=socket.AF_INET):
    """As systemd makes one for an activated service, in a cgroup that the service is not in."""
    here, there = scene.socket(socket.AF_UNIX, socket.SOCK_DGRAM), scene.host.directory / "post"
    there.unlink(missing_ok=True)
    here.bind(str(there))
    script = f"""if True:
        import socket
        with open('{cgroup}/cgroup.procs', 'w') as members:
            members.write('0')
        post = socket.socket(socket.AF_UNIX, 2)
        listener = socket.create_server(
            ('', {PORT}), family={int(family)}, dualstack_ipv6={family == socket.AF_INET6})
        post.connect('{there}')
        socket.send_fds(post, [b'!'], [listener.fileno()])"""
    home = f"/proc/{os.getpid()}/ns/mnt"  # `ip netns exec` hides the cgroups
    scene.host.run(["nsenter", f"--mount={home}", sys.executable, "-IS", "-c", script])
    return socket.socket(fileno=socket.recv_fds(here, 1, 1)[1][0])


def test_the_sockets_own_cgroup_is_judged_and_kept(scene, cgroup):
    sock, peer = scene.incoming(listener_made_in(scene, cgroup))
    with filtered(cgroup, INGRESS, passes=True):
        assert scene.ask_to_take(sock) == NOT_NOW
    scene.assert_stats(kernel_cgroup_filter=1)

    fresh = scene.hand_back(scene.take(sock))
    assert_talks(fresh, peer)
    with filtered(cgroup, INGRESS, passes=False):
        peer.sendall(b"filtered")
        wait_for(lambda: kernel_info(peer).retransmits, "the filter to drop it")
    assert fresh.recv(100) == b"filtered"


def bound_to_link(sock):
    sock.setsockopt(SOL_SOCKET, socket.SO_BINDTODEVICE, LINK.encode())
    return sock


@pytest.mark.parametrize("prepare", (lambda sock: sock, bound_to_link), ids=("free", "bound"))
def test_a_segment_in_fragments_sends_the_connection_to_the_kernel(scene, prepare):
    with scene.listener() as listener, Forger(scene.host, scene.far) as forger:
        endpoint = scene.take(prepare(scene.accept(listener)))
        payload = os.urandom(100)
        frame = forger.first_segment(payload)
        for start, end, more in ((0, 64, 0x2000), (64, None, 0)):
            piece = frame[:TCP] + frame[TCP:][start:end]
            piece = with_u16(with_u16(piece, IP + 6, more | start // 8), IP_LENGTH, len(piece) - IP)
            piece = with_u16(piece, IP_CHECKSUM, 0)
            forger.send(with_u16(piece, IP_CHECKSUM, 0xFFFF - ones_complement_sum(piece[IP:TCP])))
            if more:
                # Right after a takeover, a stray is taken for one that has missed the steering.
                time.sleep(0.06)

        # Nobody sends these bytes again, so acceld must have passed them on.
        assert scene.collect(endpoint).recv(200) == payload
        scene.assert_stats(handed_back_stray=1)


def divert(scene):
    """Has the peer send by a second link, which accel does not serve."""
    scene.host.ip(f"link add side up type veth peer side netns {scene.far.namespace}")
    scene.far.ip("link set side up")
    for name in ("all", "side"):
        scene.host.sysctl(f"net.ipv4.conf.{name}.rp_filter", 0)
    mac = scene.host.ip("-brief link show side").split()[2]
    scene.far.ip(f"neighbour add {scene.host.address} lladdr {mac} dev side")
    scene.far.ip(f"route add {scene.host.address} dev side")
    wait_for(lambda: "state UP" in scene.far.ip("link show side"), "the link to come up")


def test_a_segment_by_another_interface_does_too(lab, family):
    with Scene(lab) as scene:
        sock, peer = scene.incoming()
        endpoint = scene.take(sock)
        scene.feed(peer, b"first")
        divert(scene)
        peer.sendall(b"second")

        fresh = scene.collect(endpoint)
        assert receive(fresh, 11) == b"firstsecond"
        assert_talks(fresh, peer)
        scene.assert_stats(handed_back_stray=1)
        scene.assert_no_resets()


@contextlib.contextmanager
def held_when(pid, condition, trigger):
    """Steps the process through its system calls after `trigger`, and holds it at `condition`."""

    def trace(request):
        assert ctypes.CDLL(None).ptrace(request, pid, None, None) == 0

    trace(PTRACE_SEIZE)
    trace(PTRACE_INTERRUPT)
    os.waitpid(pid, 0)
    try:
        trigger()
        while not condition():
            trace(PTRACE_SYSCALL)
            os.waitpid(pid, 0)
        yield
    finally:
        trace(PTRACE_DETACH)


def test_a_segment_between_the_old_socket_and_the_new_draws_no_reset(lab, family):
    with Scene(lab) as scene:
        sock, peer = scene.incoming()
        endpoint = scene.take(sock)
        divert(scene)
        request = protocol.request(scene.version, protocol.HAND_BACK, endpoint)
        segments = scene.host.kernel_counter("TcpInSegs")

        with held_when(
            scene.host.daemon.process.pid,
            lambda: kernel_info(sock).state != ESTABLISHED,
            lambda: scene.program.control.send(request),
        ):
            peer.sendall(b"in the gap")
            wait_for(lambda: scene.host.kernel_counter("TcpInSegs") > segments, "it to arrive")
        assert scene.collect(endpoint).recv(100) == b"in the gap"
        scene.assert_no_resets()


def test_routing_rules_hold_before_and_after_a_takeover(lab, family):
    with Scene(lab) as scene:
        member = scene.join(USER)
        sock, peer = scene.incoming()
        sock.setsockopt(SOL_SOCKET, socket.SO_MARK, MARK)
        if family is IPV4:
            sock.setsockopt(IPPROTO_IP, socket.IP_TOS, 0x10)
        else:
            sock.setsockopt(IPPROTO_IPV6, socket.IPV6_TCLASS, 0x10)
        selectors = [f"uidrange {USER}-{USER}", f"fwmark {MARK}", "tos 0x10"]
        selectors += [f"ipproto tcp sport {PORT} dport {peer.getsockname()[1]}"]
        rule = "-4 rule" if family is IPV4 else "-6 rule"
        scene.host.ip(f"{rule} add uidrange {USER + 1}-{USER + 1} prohibit")

        for selector in selectors:
            endpoint = scene.take(sock)
            scene.host.ip(f"{rule} add {selector} prohibit")
            sock = scene.collect(endpoint)
            assert [member.offer(sock) for _ in range(3)] == [NOT_NOW] * 3
            assert scene.ask_to_take(sock) == NOT_NOW
            scene.host.ip(f"{rule} del {selector} prohibit")
            assert_talks(sock, peer)
        scene.assert_stats(handed_back_route=len(selectors), kernel_no_route=len(selectors))


def test_a_link_that_goes_down_and_is_renamed_costs_no_byte_and_no_fin(lab, family):
    with Scene(lab) as scene:
        sock, peer = scene.incoming()
        endpoint = scene.take(sock)
        scene.feed(peer, b"last words")
        peer.shutdown(socket.SHUT_WR)
        wait_for(lambda: scene.info(endpoint).state != ESTABLISHED, "the FIN")
        scene.host.ip(f"link set {LINK} down")

        fresh = scene.collect(endpoint)
        assert receive(fresh, 100) == b"last words"
        fresh.sendall(b"answer")
        scene.host.ip(f"link set {LINK} name renamed")
        scene.host.put_address_on("renamed")
        assert peer.recv(100) == b"answer"
        scene.assert_stats(handed_back_route=1, hand_back_failures=0)


def test_a_socket_that_is_bound_to_a_link_gets_its_fin_while_that_is_down(scene):
    sock, peer = scene.incoming()
    endpoint = scene.take(bound_to_link(sock))
    scene.feed(peer, b"last words")
    peer.shutdown(socket.SHUT_WR)
    wait_for(lambda: scene.info(endpoint).state != ESTABLISHED, "the FIN")
    scene.host.ip(f"link set {LINK} down")

    fresh = scene.collect(endpoint)
    assert [fresh.recv(100), fresh.recv(100)] == [b"last words", b""]


def test_a_cgroup_that_thaws_late_cannot_keep_acceld_waiting_again(scene, cgroup):
    sock, _ = scene.incoming(listener_made_in(scene, cgroup))
    request = protocol.request(scene.version, protocol.TAKE_OVER)
    (cgroup / "cgroup.freeze").write_text("1")
    socket.send_fds(scene.program.control, [request], [sock.fileno()])
    wait_for((cgroup / "cgroup.procs").read_text, "acceld's child")
    time.sleep(0.7)
    (cgroup / "cgroup.freeze").write_text("0")
    scene.program.receive()

    # A socket of another family needs a child of its own.
    other, _ = scene.incoming(listener_made_in(scene, cgroup, socket.AF_INET6))
    assert scene.ask_to_take(other) == NOT_NOW
    assert scene.host.stats()["kernel_cannot_move"]


def test_an_envelope_leaves_acceld_no_descriptor(scene):
    def descriptors():
        return len(os.listdir(f"/proc/{scene.host.daemon.process.pid}/fd"))

    before = descriptors()
    for serial in range(1, 9):
        envelope, inside = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with envelope, inside:
            with contextlib.suppress(OSError):  # before Linux 6.5
                envelope.setsockopt(SOL_SOCKET, SO_PASSPIDFD, 1)
            inside.send(b"no descriptor")
            request = protocol.request(scene.version, protocol.TAKE_OVER, serial=serial)
            socket.send_fds(scene.program.control, [request], [envelope.fileno()])
            assert scene.program.receive().result < 0
    wait_for(lambda: descriptors() <= before, "acceld to close them")


def test_a_listed_connection_moves_behind_a_stateful_firewall(lab, family):
    lab.sysctls["net.netfilter.nf_conntrack_tcp_loose"] = 0
    with Scene(lab, "tc", "--allow-out", "any to any") as scene:
        scene.host.run(["nft", STATEFUL % "ct state new ct mark set 7;"])
        assert scene.ask_to_take(scene.incoming()[0]) == NOT_NOW
        sock, peer = scene.outgoing()

        # More than a window passes conntrack by. The second round needs to know who connected.
        for _ in range(2):
            endpoint = scene.take(sock)
            data = os.urandom(100_000)
            scene.feed(peer, data)
            sock = scene.hand_back(endpoint)
            assert receive(sock, len(data)) == data
            assert_talks(sock, peer)
        scene.assert_stats(kernel_firewall=1, tracking_entries=0, tracking_failures=0)

        port = f"sport={sock.getsockname()[1]} dport={peer.getsockname()[1]} "
        assert port in scene.host.run(["cat", "/proc/net/nf_conntrack"])
        scene.take(sock)
        peer.setsockopt(SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        peer.close()
        scene.host.daemon.wait_for_stats(connections=0)
        assert port not in scene.host.run(["cat", "/proc/net/nf_conntrack"])


def test_only_acceld_can_say_which_end_opened_a_rebuilt_connection(lab):
    with Scene(lab, "tc", "--allow-out", "any to any") as scene:
        scene.host.run(["nft", STATEFUL % ""])
        incoming, outgoing = scene.incoming()[0], scene.outgoing()[0]
        rebuilt = scene.hand_back(scene.take(outgoing))
        note = os.fstat(rebuilt.fileno())
        os.utime(incoming.fileno(), ns=(note.st_atime_ns, note.st_mtime_ns))
        assert scene.ask_to_take(incoming) == NOT_NOW

        scene.host.daemon.stop()
        scene.host.start_daemon_again().wait_for_stats(link_up=1)
        scene.attach()
        scene.take(rebuilt)


def test_doctor_names_the_sysctl_that_dctcp_lacks(lab):
    with Scene(lab, "tc", "--cc", "dctcp") as scene:

        def names_it():
            return "net.ipv4.tcp_ecn=1" in scene.host.daemon.control("doctor").stdout

        scene.host.sysctl("net.ipv4.tcp_ecn", 2)
        wait_for(names_it, "the doctor to name tcp_ecn")
        scene.host.sysctl("net.ipv4.tcp_ecn", 1)
        scene.take(scene.outgoing()[0])
        wait_for(lambda: not names_it(), "the doctor to be content")

        scene.far.sysctl("net.ipv4.tcp_ecn", 0)
        scene.take(scene.outgoing()[0])
        assert names_it()
        scene.assert_stats(takeovers_without_ecn=1, dctcp_lacks_ecn=0)


def test_acceld_restarts_while_the_link_is_down(lab, family):
    with Scene(lab) as scene:
        sock, peer = scene.incoming()
        scene.take(sock)
        scene.feed(peer, b"before")
        # acceld is held still, so that it finds the link down and the signal together.
        os.kill(scene.host.daemon.process.pid, signal.SIGSTOP)
        scene.host.ip(f"link set {LINK} down")
        os.kill(scene.host.daemon.process.pid, signal.SIGTERM)
        assert scene.host.daemon.process.stop(signal.SIGCONT) == 0
        while scene.program.receive() and not scene.program.fds:
            pass
        sock = scene.keep(socket.socket(fileno=scene.program.fds[0]))

        scene.host.start_daemon_again()
        scene.host.put_address_on(LINK)
        assert sock.recv(100) == b"before"
        assert_talks(sock, peer)
        scene.attach()
        scene.take(sock)


def test_a_translated_connection_is_refused(lab):
    with Scene(lab, "tc", "--allow-in", "any from any") as scene:
        chain = f"type nat hook prerouting priority 0; tcp dport 80 redirect to {PORT}"
        scene.host.run(["nft", f"table ip turn {{ chain in {{ {chain}; }}; }}"])
        with scene.listener() as listener:
            peer = scene.far_socket()
            peer.connect((scene.host.address, 80))
            sock = scene.accept(listener)

        assert scene.ask_to_take(sock) == USE_KERNEL
        scene.assert_stats(kernel_translated=1)
        assert_talks(sock, peer)
        scene.take(scene.incoming()[0])


def test_when_the_program_dies_the_kernel_gets_time_wait_and_the_tuple_is_free(lab, family):
    with Scene(lab) as scene:
        sock, peer = scene.incoming()
        name = peer.getsockname()
        scene.take(sock)
        sock.close()
        scene.program.control.close()
        assert peer.recv(1) == b""
        peer.close()

        wait_for(lambda: f":{PORT} " in scene.sockets("state", "time-wait"), "TIME_WAIT")
        scene.assert_stats(connections=0, connections_handed_back=0)
        wait_for(lambda: not scene.far.run(["ss", "-Htn"]), "the peer's end to go")
        again = scene.far_socket()
        again.bind(name)
        assert_talks(*scene.incoming(peer=again))
        scene.assert_no_resets()


def test_the_next_acceld_frees_the_sockets_that_a_killed_one_left_muted(scene):
    (sock, peer), bystander = scene.incoming(), scene.outgoing()
    scene.take(sock)
    scene.host.daemon.process.stop(signal.SIGKILL)
    assert kernel_info(sock).state == ESTABLISHED

    scene.host.start_daemon_again()
    assert kernel_info(sock).state != ESTABLISHED
    peer.sendall(b"anybody there?")
    with pytest.raises(ConnectionResetError):
        peer.recv(1)
    assert_talks(*bystander)


def test_destroying_the_muted_socket_resets_the_connection(scene):
    sock, peer = scene.incoming()
    scene.take(sock)
    scene.sockets("--kill", "state", "established")

    with pytest.raises(ConnectionResetError):
        peer.recv(1)
    scene.assert_stats(connections=0, connections_reset=1)


def md5_pair(scene):
    def with_key(sock, address):
        name = struct.pack("H2x4s120x", socket.AF_INET, socket.inet_aton(address))
        sock.setsockopt(IPPROTO_TCP, TCP_MD5SIG, name + struct.pack("2xH4x80s", 3, b"key"))
        return sock

    peer = with_key(scene.far_socket(), scene.host.address)
    return scene.incoming(with_key(scene.listener(), scene.far.address), peer)


def with_option(pair, *option):
    pair[0].setsockopt(*option)
    return pair


def test_sockets_that_accel_cannot_carry_are_left_as_they_were(scene):
    pass_all = bytearray(struct.pack("HBBI", 0x06, 0, 0, 0xFFFFFFFF))
    program = struct.pack("HP", 1, ctypes.addressof(ctypes.c_char.from_buffer(pass_all)))
    odd = [
        md5_pair(scene),
        with_option(scene.incoming(), SOL_SOCKET, SO_ATTACH_FILTER, program),
        with_option(scene.incoming(), SOL_SOCKET, SO_MAX_PACING_RATE, 10**9),
        with_option(scene.incoming(), IPPROTO_IP, IP_MINTTL, 5),
        with_option(scene.incoming(), IPPROTO_IP, socket.IP_OPTIONS, b"\1\1\1\1"),
    ]
    for sock, peer in odd:
        assert [scene.ask_to_take(sock) for _ in range(2)] == [USE_KERNEL] * 2
        assert_talks(sock, peer)
    scene.assert_stats(kernel_option=len(odd))

    datagrams = scene.socket(socket.AF_INET, socket.SOCK_DGRAM)
    datagrams.connect((scene.far.address, PORT))
    half_closed, foreign = scene.incoming()
    half_closed.shutdown(socket.SHUT_RD)
    taken, _ = scene.incoming()
    scene.take(taken)
    others = [datagrams, half_closed, foreign, taken, scene.socket(), scene.connection()[0]]
    others += [scene.listener(), scene.program.control]
    if os.path.exists("/proc/sys/net/mptcp"):
        multipath = scene.socket(socket.AF_INET, socket.SOCK_STREAM, IPPROTO_MPTCP)
        others.append(scene.outgoing(multipath)[0])
    for sock in others:
        assert scene.ask_to_take(sock) == USE_KERNEL, sock
    assert scene.ask_to_take() == NOT_NOW
    scene.assert_stats(connections_opened=1, connections=1)


def test_a_connection_that_is_not_idle_is_left_as_it_was(scene):
    sock, peer = scene.incoming()
    sock.setsockopt(SOL_SOCKET, SO_SNDBUFFORCE, 4 << 20)
    sock.sendall(bytes(2 << 20))  # more than the peer's buffer takes
    assert scene.ask_to_take(sock) == BUSY

    # This one is found out only after it has been muted.
    sock, peer = scene.incoming()
    peer.sendall(b"before")
    peer.send(b"!", socket.MSG_OOB)
    select.select([], [], [sock], TIMEOUT)
    assert scene.ask_to_take(sock) == BUSY and not is_muted(sock)
    assert sock.recv(1, socket.MSG_OOB) + sock.recv(100) == b"!before"
    assert_talks(sock, peer)
    scene.assert_stats(connections_opened=0, connections=0)
