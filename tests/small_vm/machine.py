"""A QEMU guest with no disk and no way out, which runs shell commands that the host sends."""

import json
import socket
import subprocess

from lab import LabError, wait_for

# Emulation is slow.
TIMEOUT_S = 120
END = "end of command, status "

# Each NIC's model, and the hub that it is plugged into. The guest names each link as here.
NICS = {
    "e1000e": ("e1000e", 0),
    "to-e1000e": ("virtio-net-pci", 0),
    "slave0": ("virtio-net-pci", 1),
    "slave1": ("virtio-net-pci", 1),
    "to-bond": ("virtio-net-pci", 1),
}
FIRST_SLOT = 0x10
# Emulation makes the defences against speculation, and any clock but the TSC, very dear.
KERNEL_OPTIONS = """console=ttyS0 quiet panic=-1 mitigations=off tsc=reliable norandmaps
    init_on_alloc=0 cryptomgr.notests"""


def until(condition, what):
    return wait_for(condition, what, TIMEOUT_S, longest_pause=0.3)


def _stream(cleanup):
    """A socket pair, as a text file for us and as a socket for QEMU."""
    ours, theirs = map(cleanup.enter_context, socket.socketpair())
    ours.settimeout(TIMEOUT_S)
    return cleanup.enter_context(ours.makefile("rw", errors="replace")), theirs


class Machine:
    def __init__(self, cleanup, kernel, initramfs, console):
        """`cleanup` is an ExitStack, which ends the guest. `console` is a file for its messages."""
        (self._shell, serial), (self._monitor, monitor) = _stream(cleanup), _stream(cleanup)
        command = f"""setpriv --pdeathsig KILL qemu-system-x86_64
            -machine q35 -accel tcg -cpu Westmere -smp 1 -m 1G -nodefaults -display none -no-reboot
            -chardev socket,id=shell,fd={serial.fileno()}
            -chardev socket,id=monitor,fd={monitor.fileno()} -mon monitor,mode=control""".split()
        command += ["-serial", f"file:{console}", "-serial", "chardev:shell"]
        command += ["-kernel", kernel, "-initrd", initramfs]
        command += ["-append", " ".join(KERNEL_OPTIONS.split())]
        for slot, (name, (model, hub)) in enumerate(NICS.items(), start=FIRST_SLOT):
            command += ["-netdev", f"hubport,id=port-{name},hubid={hub}"]
            command += ["-device", f"{model},id={name},netdev=port-{name},addr={slot:x},romfile="]
        qemu = subprocess.Popen(command, pass_fds=(serial.fileno(), monitor.fileno()))
        cleanup.enter_context(qemu)
        cleanup.callback(qemu.kill)
        serial.close()
        monitor.close()

        self._ask_monitor("qmp_capabilities")
        self._read_until("booted")
        for slot, name in enumerate(NICS, start=FIRST_SLOT):
            device = f"/sys/bus/pci/devices/0000:00:{slot:x}.0"
            self.run(
                f"for link in {device}/net/* {device}/virtio*/net/*; do [ -e $link ] && break; done"
                f"\nip link set ${{link##*/}} name {name}"
            )

    def _ask_monitor(self, command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=self._monitor)
        self._monitor.flush()
        while "return" not in (answer := json.loads(self._monitor.readline())):
            assert "error" not in answer, answer

    def _read_until(self, mark):
        """Returns the text before `mark`, and the rest of its line."""
        text = ""
        while line := self._shell.readline():
            text += line
            if mark in line:
                return text.rsplit(mark, 1)
        raise LabError(f"the guest has stopped:\n{text}")

    def run(self, script):
        """Runs a shell script that must succeed, and returns its output."""
        print(f"(set -e; cd /tmp\n{script}\n) </dev/null; echo {END}$?", file=self._shell)
        self._shell.flush()
        output, status = self._read_until(END)
        if int(status):
            raise LabError(f"in the guest:\n{script}\n{output}")
        return output.strip()

    def set_cable(self, nic, plugged):
        self._ask_monitor("set_link", name=nic, up=plugged)
