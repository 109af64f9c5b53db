"""Runs programs and accelctl as an unprivileged user."""

import shutil

# For acceld, so that these users may reach it.
OPEN_TO_USERS = ("--group", "nogroup")


class User:
    def __init__(self, host, uid):
        self.host = host
        self.uid = uid

    def copy(self, path):
        """The build and the checkout may lie in a folder that only root can enter."""
        copy = self.host.directory / path.name
        if not copy.exists():
            shutil.copy(path, copy)
        return copy

    def start(self, command, shim=False):
        launcher = ["setpriv", f"--reuid={self.uid}", "--regid=nogroup", "--clear-groups"]
        launcher += ["--pdeathsig=keep", "env"]
        if shim:
            launcher += [f"LD_PRELOAD={self.copy(self.host.build.shim)}", "ACCEL_REQUIRE=1"]
        return self.host.start([*launcher, *command])

    def control(self, *arguments):
        return self.start([self.copy(self.host.build.accelctl), *arguments])
