"""Runs programs and accelctl as an unprivileged user."""

import shutil

# Options for acceld that let these users open its control socket.
OPEN_TO_USERS = ("--group", "nogroup")


class User:
    def __init__(self, host, uid):
        self.host = host
        self.uid = uid

    def copy(self, path):
        """Copies a file to the host's folder, since the build may lie where only root can read."""
        copy = self.host.directory / path.name
        if not copy.exists():
            shutil.copy(path, copy)
        return copy

    def start(self, command, shim=False):
        launcher = ["setpriv", f"--reuid={self.uid}", "--regid=nogroup", "--clear-groups"]
        launcher += ["--pdeathsig=keep", "env"]
        if shim:
            launcher += [f"LD_PRELOAD={self.copy(self.host.build.shim)}", "ACCEL_REQUIRE=1"]
            launcher += [f"ACCEL_TAKEOVER={self.host.takeover}"] * bool(self.host.takeover)
        return self.host.start([*launcher, *command])

    def control(self, *arguments):
        return self.start([self.copy(self.host.build.accelctl), *arguments])
