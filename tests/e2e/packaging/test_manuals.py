"""--help and --version, and the man pages and completion that must agree with them."""

import re
import subprocess

import pytest

from lab import REPOSITORY

PACKAGING = REPOSITORY / "packaging"
COMPLETE = """
source "$0"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"_${1##*/}" "$1"
printf '%s\\n' "${COMPREPLY[@]}"
"""


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def manual(name):
    return (PACKAGING / "man" / name).read_text().replace("\\-", "-")


def options(text):
    return set(re.findall(r"--[a-z][a-z-]+", text))


def commands(build):
    return re.findall(r"^  ([a-z]+) ", output(build.accelctl, "--help"), re.MULTILINE)


@pytest.mark.parametrize("name", ("acceld", "accelctl", "accel-fastpath"))
def test_help_and_version(build, name):
    program = build.acceld.with_name(name)
    version = re.match(r"accel \((.*?)\)", (REPOSITORY / "debian/changelog").read_text())[1]

    assert output(program, "--version") == f"{name} {version}\n"
    assert name in output(program, "--help")


def test_each_setting_of_acceld_is_in_its_manuals(build):
    settings = re.findall(r"^\.BI \"([a-z-]+) = ", manual("accel.conf.5"), re.MULTILINE)
    flags = {f"--{name}" for name in settings} | options(manual("acceld.8"))

    assert flags == options(output(build.acceld, "--help"))


def test_each_command_of_accelctl_is_in_its_manual(build):
    page = manual("accelctl.1")
    sections = dict(re.findall(r"^\.SS (\w+)(.*?)(?=^\.S)", page, re.MULTILINE | re.DOTALL))
    common = options(output(build.accelctl, "--help"))

    assert sorted(sections) == sorted(commands(build))
    for command, section in sections.items():
        assert options(output(build.accelctl, command, "--help")) - common <= options(section)


def test_each_variable_of_the_shim_is_in_its_manual():
    variables = re.findall(r'"(ACCEL_\w+)"', (REPOSITORY / "shim/runtime/settings.c").read_text())

    assert set(variables) == set(re.findall(r"ACCEL_\w+", manual("accel.7")))


@pytest.mark.parametrize(
    "line, expected",
    [
        ("accelctl sta", "stats status"),
        ("accelctl --socket /s --json doc", "doctor"),
        ("accelctl --socket = /s doc", "doctor"),
        ("accelctl doctor --j", "--json"),
        ("accelctl run --j", ""),
        ("accelctl status --socket /dev/nul", "/dev/null"),
        ("accelctl run -- printen", "printenv"),
        ("accelctl run cat /dev/nul", "/dev/null"),
        ("acceld --inter", "--interface"),
        ("acceld --cc ", "cubic dctcp timely"),
        ("acceld --steering ", "tc xdp"),
        ("acceld --cc = d", "dctcp"),
        ("acceld --max-cores ", ""),
        ("acceld --check --conf", "--config"),
    ],
)
def test_completion(build, line, expected):
    name, *words = line.split(" ")
    program = build.acceld.with_name(name)

    offered = output("bash", "-c", COMPLETE, PACKAGING / "completion.bash", program, *words)

    assert set(offered.split()) == set(expected.split())
