"""Checks that what common/abi/ declares has not changed without a new PROTOCOL_VERSION.

A running program keeps its shim across an upgrade, and only the version tells it that a new acceld
lays out their shared memory or messages differently. So this script derives the layout from the
compiler, with options of its own, and compares it with common/abi/layout.txt. It covers:

- every struct, union and enum in common/abi/*.h, and those of the project that they contain;
- every constant that those headers #define;
- the length of each control request and reply.

A rename is no change, but a name that keeps its spelling must also keep its place or value. The
script cannot see a field that keeps its type and place and gets a new meaning.

Run it from the project's root.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ABI = Path("common/abi")
RECORD = ABI / "layout.txt"
COMPILE = ["cc", "-std=gnu11", "-D_GNU_SOURCE", "-I.", "-x", "c", "-"]
HEADING = "# Written by scripts/abi_layout.py --record. Do not edit."
KINDS = {"structure_type": "struct", "union_type": "union", "enumeration_type": "enum"}

ADVICE = """
Programs that are running with the old shim would misread a new acceld. Either undo the change, or
raise PROTOCOL_VERSION in common/abi/control.h and run

    python3 scripts/abi_layout.py --record

If no release has this version yet, or no program can notice the change, keep the version and run

    python3 scripts/abi_layout.py --record --same-version 'why that is safe'"""

# Prints the constants, in place of the %s, and the lengths of the messages.
PROBE = r"""
#include <stdio.h>
static void number(const char *name, long long value) { printf("\t%%s: %%lld\n", name, value); }
static void text(const char *name, const char *value) { printf("\t%%s: %%s\n", name, value); }
#define SHOW(name) _Generic(name, char *: text, default: number)(#name, name);
int main(void)
{
    printf("version %%u\nconstants\n", PROTOCOL_VERSION);
    %s
    puts("bytes in the bodies of control messages");
    for (unsigned op = 1; op < CONTROL_OPS; op++)
        printf("\top %%u: request %%u, reply %%u, failure %%u%%s\n", op, control_request_length(op),
               control_reply_length(op, 0), control_reply_length(op, -1),
               control_reply_is_list(op) ? ", list" : "");
}
"""

# The members of a type, or the constants: each name with its place and type, or with its value.
Group = dict[str, str]


@dataclass
class Layout:
    version: int = 0
    # Why the layout was recorded again under this version, once for each time.
    amendments: list[str] = field(default_factory=list)
    groups: dict[str, Group] = field(default_factory=dict)

    @staticmethod
    def parse(text: str) -> "Layout":
        layout = Layout()
        group: Group = {}
        for line in text.splitlines():
            if line.startswith("\t"):
                name, value = line[1:].split(": ", 1)
                group[name] = value
            elif line.startswith("version "):
                layout.version = int(line.removeprefix("version "))
            elif line.startswith("amended: "):
                layout.amendments.append(line.removeprefix("amended: "))
            elif line and line != HEADING:
                group = layout.groups[line] = {}
        return layout

    def format(self) -> str:
        lines = [HEADING, f"version {self.version}"]
        lines += [f"amended: {reason}" for reason in self.amendments]
        for title, group in sorted(self.groups.items()):
            lines += ["", title, *(f"\t{name}: {value}" for name, value in group.items())]
        return "\n".join(lines) + "\n"


@dataclass
class Entry:
    """One entry of the DWARF debug information."""

    tag: str
    attributes: dict[str, str] = field(default_factory=dict)
    children: list["Entry"] = field(default_factory=list)

    @property
    def name(self) -> str:
        # A long name is shown after the place where it is stored.
        return self.attributes.get("name", "").rpartition(": ")[2]

    @property
    def title(self) -> str:
        return f"{KINDS[self.tag]} {self.name or 'with ' + self.children[0].name}"

    def number(self, attribute: str, default: int = 0) -> int:
        return int(self.attributes.get(attribute, str(default)).strip("<>"), 0)


def run(*command: str | Path, stdin: str = "") -> str:
    return subprocess.check_output(command, input=stdin, text=True, env={"PATH": "/usr/bin:/bin"})


def read_entries(program: Path) -> dict[int, Entry]:
    """The program's debug information, by the offsets with which entries refer to each other."""
    entries: dict[int, Entry] = {}
    ancestors: list[Entry] = []
    for line in run("readelf", "--debug-dump=info", program).splitlines():
        if start := re.match(r" *<(\d+)><(\w+)>.*\(DW_TAG_(\w+)\)", line):
            entries[int(start[2], 16)] = entry = Entry(start[3])
            del ancestors[int(start[1]):]
            if ancestors:
                ancestors[-1].children.append(entry)
            ancestors.append(entry)
        elif attribute := re.match(r" *<\w+> +DW_AT_(\w+) *: (.*)", line):
            ancestors[-1].attributes[attribute[1]] = attribute[2].strip()
    return entries


def read_folders(program: Path) -> dict[int, Path]:
    """The folder of each source file, by the file's number in the debug information."""
    tables = run("readelf", "--debug-dump=rawline", program).partition("The Directory Table")[2]
    folders = dict(re.findall(r"^  (\d+)\t([^\t\n]+)$", tables, re.MULTILINE))
    files = re.findall(r"^  (\d+)\t(\d+)\t", tables, re.MULTILINE)
    return {int(file): Path(folders.get(folder, "/")) for file, folder in files}


def shape_of(group: Group) -> list[str]:
    return sorted(group.values())


class Types:
    """Describes the types in a program's debug information, and collects them in `groups`."""

    def __init__(self, program: Path) -> None:
        self._entries, self._folders = read_entries(program), read_folders(program)
        self.groups: dict[str, Group] = {}
        for entry in next(iter(self._entries.values())).children:
            has_name = entry.name or entry.tag == "enumeration_type"
            if entry.tag in KINDS and has_name and self._folder_of(entry) == ABI:
                self._describe(entry)
            elif entry.tag == "typedef" and self._folder_of(entry) == ABI:
                self.groups[f"typedef {entry.name}"] = {"type": self._describe(entry)}

    def _folder_of(self, entry: Entry) -> Path:
        return self._folders[entry.number("decl_file", 1)]

    def _type_of(self, entry: Entry) -> Entry:
        return self._entries.get(entry.number("type"), Entry("void"))

    def _members(self, entry: Entry, start: int = 0, prefix: str = "") -> Iterator[tuple[str, str]]:
        for member in entry.children:
            offset = start + member.number("data_member_location")
            inner = self._type_of(member)
            if member.tag == "enumerator":
                yield member.name, str(member.number("const_value"))
            elif inner.tag in KINDS and not inner.name:
                path = f"{prefix}{member.name}." if member.name else prefix
                yield from self._members(inner, offset, path)
            else:
                bits = member.number("bit_size")
                place = f", {bits} bits at {member.number('bit_offset')}" if bits else ""
                yield prefix + member.name, f"at {offset}{place}, {self._describe(inner)}"

    def _describe(self, entry: Entry) -> str:
        """The type in words that have no name of the project's in them."""
        size = entry.number("byte_size")
        if entry.tag == "base_type":
            return entry.name
        if entry.tag == "array_type":
            bounds = (f"[{axis.number('upper_bound', -1) + 1}]" for axis in entry.children)
            return self._describe(self._type_of(entry)) + "".join(bounds)
        if entry.tag in ("typedef", "atomic_type", "const_type", "volatile_type"):
            return self._describe(self._type_of(entry))
        if entry.tag not in KINDS:
            return entry.tag
        # The size of struct tcp_info, for one, depends on the headers that are installed.
        if self._folder_of(entry).is_absolute():
            return f"the system's {entry.title}"
        group = {"(size)": f"{size} bytes", **dict(self._members(entry))}
        title = entry.title if entry.children else f"opaque {entry.name}"
        self.groups[title] = group
        checksum = zlib.crc32(repr(shape_of(group)).encode())
        return f"{KINDS[entry.tag]} of {size} bytes ({checksum:08x})"


def constants_in(includes: str) -> Iterator[str]:
    """The macros of common/abi/ that have no parameters and stand for a value."""
    folder = Path()
    for line in run(*COMPILE, "-E", "-dD", stdin=includes).splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            folder = Path(marker[1]).parent
        elif folder == ABI and (macro := re.fullmatch(r"#define (\w+) +[^; ][^;]*", line)):
            yield macro[1]


def derive_layout() -> Layout:
    includes = "".join(f'#include "{header}"\n' for header in sorted(ABI.glob("*.h")))
    names = sorted(set(constants_in(includes)) - {"PROTOCOL_VERSION"})
    source = includes + PROBE % " ".join(f"SHOW({name})" for name in names)
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "probe"
        debug_options = ["-gdwarf-4", "-fno-eliminate-unused-debug-types"]
        run(*COMPILE, *debug_options, "-o", program, stdin=source)
        layout = Layout.parse(run(program))
        layout.groups |= Types(program).groups
    return layout


def changed_members(old: Group, new: Group) -> Iterator[str]:
    removed = {name: value for name, value in old.items() if name not in new}
    for name, value in new.items():
        if name in old:
            if old[name] != value:
                yield f"{name} was {old[name]}, and is {value}"
        elif former := next((each for each in removed if removed[each] == value), ""):
            del removed[former]
        else:
            yield f"{name} is new"
    yield from (f"{name} is gone" for name in removed)


def changes_between(old: dict[str, Group], new: dict[str, Group]) -> Iterator[str]:
    removed = [title for title in old if title not in new]
    for title, group in new.items():
        renamed = (each for each in removed if shape_of(old[each]) == shape_of(group))
        former = title if title in old else next(renamed, "")
        if not former:
            yield f"{title} is new"
            continue
        if former in removed:
            removed.remove(former)
        yield from (f"{title}: {change}" for change in changed_members(old[former], group))
    yield from (f"{title} is gone" for title in removed)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--record", action="store_true", help=f"write the layout to {RECORD}")
    parser.add_argument(
        "--same-version", metavar="REASON", help="record a change without a new version"
    )
    options = parser.parse_args()
    if options.same_version and not options.record:
        parser.error("--same-version needs --record")
    old, new = Layout.parse(RECORD.read_text()), derive_layout()
    changes = list(changes_between(old.groups, new.groups))

    if new.version <= old.version:
        new.amendments = old.amendments
        if new.version < old.version:
            changes.append(f"the version has gone down from {old.version}")
        if changes and not options.same_version:
            print(f"The layout has changed, but PROTOCOL_VERSION is {new.version}:\n")
            print(*changes, ADVICE, sep="\n")
            return 1
        if changes:
            new.amendments.append(" ".join(options.same_version.split()))
    elif not options.record:
        print(f"Version {new.version} is not recorded; run python3 scripts/abi_layout.py --record")
        return 1
    if options.record:
        RECORD.write_text(new.format())
    return 0


if __name__ == "__main__":
    sys.exit(main())
