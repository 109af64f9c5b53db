"""A test host's own copy of this machine's files, into which a test may install."""

import os
from pathlib import Path

from lab import REPOSITORY, Daemon

# The lab's folder stays shared, for the control socket. /run is empty, so systemd seems absent.
MOUNT = """
set -e
top=$1 shared=$2
shift 2
layer() {
    changes=$(mktemp -d -p "$top")
    mkdir -p "$changes/upper" "$changes/work" "$top/root$1"
    mount -t overlay -o "lowerdir=$1,upperdir=$changes/upper,workdir=$changes/work" none \\
        "$top/root$1"
}
mount -t tmpfs none "$top"
layer /
for tree; do layer "$tree"; done
mkdir -p "$top/root$shared"
mount --bind "$shared" "$top/root$shared"
mount --rbind /dev "$top/root/dev"
mount --rbind /sys "$top/root/sys"
mount -t proc none "$top/root/proc"
mount -t tmpfs none "$top/root/run"
echo mounted
exec cat
"""
SEARCH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Overlay:
    """An overlayfs copy of /, in a mount namespace that ends with the lab."""

    def __init__(self, lab):
        self.host = lab.host("installed")
        self._trees = [REPOSITORY, lab.build.acceld.parent]
        top = self.host.directory / "overlay"
        top.mkdir()
        holder = self.host.start(
            ["unshare", "--mount", "--propagation=private", "sh", "-c", MOUNT, "sh", top]
            + [lab.directory, *self._trees]
        )
        holder.wait_for_text("mounted")
        self._enter = ["nsenter", f"--target={holder.pid}", "--mount", "chroot", top / "root"]
        self._enter += ["env", f"--chdir={self.host.directory}", f"PATH={SEARCH}", "LC_ALL=C"]
        self._root = Path(f"/proc/{holder.pid}/root{top}/root")

    def path(self, name):
        """Returns the path by which the test's own process reaches a file in the overlay."""
        return self._root / os.path.relpath(name, "/")

    def start(self, *command):
        return self.host.start([*self._enter, *command])

    def run(self, *command):
        return self.start(*command).finish(60)

    def hide_checkout(self):
        for tree in reversed(self._trees):
            self.run("mount", "-t", "tmpfs", "none", tree)
        assert not os.listdir(self.path(REPOSITORY))

    def start_daemon(self, *command):
        self.host.daemon = Daemon(self.start(*command), self.host.build, self.host.socket)
        self.host.daemon.wait_until_ready()
        return self.host.daemon
