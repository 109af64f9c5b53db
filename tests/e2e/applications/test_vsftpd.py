"""vsftpd forks for each login, and confines the children: chroot, namespaces, seccomp, limits."""

import ftplib
import io
import os
from pathlib import Path

import pytest

from support.deployment import Deployment, content
from support.ends import MIB

VSFTPD = "/usr/sbin/vsftpd"
SIZE = 3 * MIB + 1
LOGINS = 3
TRANSFERS = 3


def configure(site):
    """Debian's settings, and so its sandbox, with anonymous logins in place of local users."""
    root = site.directory / "ftp"
    for name in ("ftp", "ftp/incoming", "empty"):
        (site.directory / name).mkdir()
    os.chmod(root / "incoming", 0o777)
    site.write("ftp/file", content(SIZE))
    changes = f"""
        anonymous_enable=YES
        anon_root={root}
        write_enable=YES
        anon_upload_enable=YES
        secure_chroot_dir={site.directory}/empty
        vsftpd_log_file={site.directory}/vsftpd.log
    """
    lines = [*Path("/etc/vsftpd.conf").read_text().splitlines(), *changes.split()]
    return site.write("vsftpd.conf", "".join(f"{line}\n" for line in lines))


@pytest.mark.parametrize("passive", [True, False], ids=["passive", "active"])
def test_logins_and_transfers_work_in_its_sandbox(lab, installed, passive):
    site = Deployment(lab, "remote_eager")
    server = site.serve([installed(VSFTPD), configure(site)])

    for login in range(LOGINS):
        fetched, upload = io.BytesIO(), content(SIZE, seed=login + 1)
        with site.client.host.entered(), ftplib.FTP(site.address, timeout=20) as ftp:
            ftp.login()
            ftp.set_pasv(passive)
            assert sorted(ftp.nlst()) == ["file", "incoming"]
            ftp.retrbinary("RETR file", fetched.write)
            ftp.storbinary(f"STOR incoming/{login}", io.BytesIO(upload))
        assert fetched.getvalue() == content(SIZE)
        assert (site.directory / f"ftp/incoming/{login}").read_bytes() == upload

    server.require_running()
    # A confined child keeps the control connection, and a privileged process passes on the others.
    # Two children of each login are in a network namespace of their own, and get no arena.
    site.assert_counters(
        LOGINS * (1 + TRANSFERS),
        handed_back_confined=LOGINS,
        kernel_other_namespace=2 * LOGINS,
        handed_back_passed=LOGINS * TRANSFERS,
    )
