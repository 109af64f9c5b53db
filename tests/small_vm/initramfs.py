"""Packs a root file system of a few programs, with this host's libraries and a kernel's modules."""

import re
import shutil
import subprocess
from pathlib import Path

TOOLS = """cat chmod dmesg grep ip mkdir mkfifo modprobe mount nstat setpriv sh
    stty tail tc uname wc"""
# The guest loads only the NICs' drivers. The kernel loads the rest when somebody needs them, so a
# module that acceld forgets to ask for is missed here as on a real host.
MODULES = """virtio_pci virtio_net e1000e bonding 8021q
    cls_bpf sch_ingress xfrm_user tcp_diag nf_conntrack_netlink nf_tables"""
# DPDK loads its drivers at run time, so ldd does not list them.
DPDK_DRIVERS = ("mempool_ring", "net_af_xdp")
DPDK_DIRECTORY = Path("/usr/lib/x86_64-linux-gnu/dpdk")

# It ends in a shell that takes commands from the second serial line.
INIT = """#!/bin/sh
export PATH=/bin
chmod 755 /
chmod 1777 /tmp
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devtmpfs devtmpfs /dev
modprobe -a virtio_pci virtio_net e1000e
exec </dev/ttyS1 >/dev/ttyS1 2>&1
stty raw -echo
echo booted
cat | sh
"""


def _output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def _libraries(programs):
    return set(re.findall(r"(/\S+) \(0x", _output("ldd", *programs)))


def _modules(kernel):
    """The files of MODULES, of what they depend on, and modprobe's indexes."""
    (directory,) = kernel.glob("lib/modules/*")
    where = ("--dirname", kernel, "--set-version", directory.name, "--config", "/dev/null")
    plan = _output("/sbin/modprobe", *where, "--show-depends", "--all", *MODULES.split())
    return {*map(Path, re.findall(r"^insmod (\S+)", plan, re.M)), *directory.glob("modules.*.bin")}


def pack(archive, kernel, build):
    """`kernel` is a directory into which Debian's linux-image package has been unpacked."""
    programs = [shutil.which(tool, path="/usr/bin:/usr/sbin") for tool in TOOLS.split()]
    programs += [build.acceld, build.directory / "accel-fastpath", build.accelctl, build.shim]
    programs += [build.bench_program(name) for name in ("echo-server", "load-client")]
    drivers = [next(DPDK_DIRECTORY.glob(f"pmds-*/librte_{name}.so.*.*")) for name in DPDK_DRIVERS]

    files = {f"bin/{Path(program).name}": program for program in programs}
    files |= {str(path)[1:]: path for path in (*drivers, *_libraries(programs + drivers))}
    files |= {str(path.relative_to(kernel)): path for path in _modules(kernel)}
    files["sbin/modprobe"] = files["bin/modprobe"]  # where the kernel looks for it

    root = archive.with_suffix(".root")
    for name in ("dev", "etc", "proc", "run/accel", "sys", "tmp", "var"):
        (root / name).mkdir(parents=True)
    (root / "var/run").symlink_to("/run")
    for name, source in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / name)
    (root / "etc/passwd").write_text("root:x:0:0::/:\nnobody:x:65534:65534::/:\n")
    (root / "etc/group").write_text("root:x:0:\naccel:x:999:\n")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    _output("chmod", "-R", "a+rX", root)
    # It is not compressed, because unpacking is slow under emulation.
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    _output("cpio", "--quiet", "--create", "--format=newc", "-D", root, "-O", archive, input=names)
    shutil.rmtree(root)
