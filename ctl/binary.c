#include "ctl/binary.h"

#include <elf.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define DEFAULT_SEARCH "/bin:/usr/bin"
/* The kernel reads no more of a #! line. */
#define LINE_BYTES 256
/*
 * How many files to follow. The kernel follows five interpreters, and env can stand between any
 * two.
 */
#define MOST_STEPS 12
#define MOST_WORDS 64
#define BLANKS " \t"

#define ON_THE_KERNEL "It runs unharmed on the kernel."

static const struct obstacle is_static = { "static_binary",
					   "is statically linked, so it loads no library",
					   ON_THE_KERNEL " Use a dynamically linked build." };
static const struct obstacle is_go = { "go_binary", "is a Go program, whose sockets bypass libc",
				       ON_THE_KERNEL };
static const struct obstacle is_foreign = {
	"foreign_binary", "is built for another architecture or C library than the shim",
	"Use a build for this machine's glibc."
};
static const struct obstacle is_setuid = {
	"setuid_binary", "is setuid, so the loader ignores LD_PRELOAD unless its owner runs it",
	"Start it as its owner, or use a copy without that bit."
};
static const struct obstacle is_setgid = {
	"setuid_binary", "is setgid, so the loader ignores LD_PRELOAD unless run with its group",
	"Start it with that group, or use a copy without that bit."
};
static const struct obstacle has_capabilities = {
	"setuid_binary",
	"has file capabilities, so the loader ignores LD_PRELOAD unless root runs it",
	"Grant them with AmbientCapabilities= or setpriv instead."
};

static bool read_at(int fd, void *to, size_t size, uint64_t offset)
{
	return pread(fd, to, size, (off_t)offset) == (ssize_t)size;
}

/* Looks for .go.buildinfo, which a Go binary keeps even if it is stripped or linked externally. */
static bool has_go_section(int fd, const Elf64_Ehdr *header)
{
	static const char wanted[] = ".go.buildinfo";
	Elf64_Shdr names, section;
	char name[sizeof(wanted)];

	if (!read_at(fd, &names, sizeof(names),
		     header->e_shoff + header->e_shstrndx * sizeof(names)))
		return false;
	for (unsigned i = 0; i < header->e_shnum; i++) {
		if (!read_at(fd, &section, sizeof(section), header->e_shoff + i * sizeof(section)))
			break;
		if (read_at(fd, name, sizeof(name), names.sh_offset + section.sh_name) &&
		    !memcmp(name, wanted, sizeof(wanted)))
			return true;
	}
	return false;
}

/*
 * Returns false if the file is cut short. @loader stays empty for a file that needs no dynamic
 * loader.
 */
static bool read_loader(int fd, const Elf64_Ehdr *header, struct path *loader)
{
	Elf64_Phdr segment;

	for (unsigned i = 0; i < header->e_phnum; i++) {
		if (!read_at(fd, &segment, sizeof(segment), header->e_phoff + i * sizeof(segment)))
			return false;
		if (segment.p_type == PT_INTERP)
			return read_at(fd, loader->text, min_of(segment.p_filesz, PATH_MAX - 1u),
				       segment.p_offset);
	}
	return true;
}

static bool is_glibc_loader(const char *path)
{
	return !strncmp(basename(path), "ld-linux", strlen("ld-linux")) ||
	       !strcmp(basename(path), "ld.so");
}

static const struct obstacle *examine_elf(int fd, const char *path)
{
	extern const Elf64_Ehdr __ehdr_start; /* accelctl's own ELF header, from the linker */
	struct path loader = { "" };
	Elf64_Ehdr header;

	if (!read_at(fd, &header, sizeof(header), 0) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return NULL;
	if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != __ehdr_start.e_machine)
		return &is_foreign;
	if (has_go_section(fd, &header))
		return &is_go;
	if (!read_loader(fd, &header, &loader))
		return NULL;
	if (!loader.text[0])
		return is_glibc_loader(path) ? NULL : &is_static;
	return strstr(basename(loader.text), "musl") ? &is_foreign : NULL;
}

static const struct obstacle *examine_mode(const char *path)
{
	struct stat status;

	if (stat(path, &status))
		return NULL;
	if (status.st_mode & S_ISUID)
		return &is_setuid;
	if (status.st_mode & S_ISGID && status.st_mode & S_IXGRP)
		return &is_setgid;
	return getxattr(path, "security.capability", NULL, 0) > 0 ? &has_capabilities : NULL;
}

static bool is_program(const char *path)
{
	struct stat status;

	return !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
}

/* Finds the program @name in the folders of @search, as execvp() does. */
static bool locate(const char *name, const char *search, struct path *file)
{
	*file = make_path("%s", name);
	if (strchr(name, '/'))
		return is_program(name);
	for (const char *at = search ?: DEFAULT_SEARCH;; at++) {
		int length = (int)strcspn(at, ":");

		*file = make_path("%.*s%s%s", length, at, length ? "/" : "", name);
		if (is_program(file->text))
			return true;
		at += length;
		if (!*at)
			return false;
	}
}

/* Returns env's command, or NULL if it has none or an option whose effect we do not follow. */
static char *const *behind_env(char *const *words, const char **search)
{
	for (; *words; words++) {
		if (!strcmp(*words, "-u") && words[1])
			words++;
		else if (!strncmp(*words, "PATH=", strlen("PATH=")))
			*search = *words + strlen("PATH=");
		else if (!strcmp(*words, "-S") || !strcmp(*words, "--"))
			continue;
		else if (**words == '-')
			return NULL;
		else if (!strchr(*words, '='))
			return words;
	}
	return NULL;
}

/*
 * Splits a #! line into words, and returns false if there is none. The kernel does not split the
 * arguments, but env -S does, and only env's arguments matter here.
 */
static bool read_script(int fd, char line[LINE_BYTES], char *words[MOST_WORDS])
{
	ssize_t length = pread(fd, line, LINE_BYTES - 1, 0);
	unsigned count = 0;
	char *rest;

	if (length < 2 || line[0] != '#' || line[1] != '!')
		return false;
	line[length] = '\0';
	line[strcspn(line, "\n")] = '\0';
	for (char *word = strtok_r(line + 2, BLANKS, &rest); word && count < MOST_WORDS - 1;
	     word = strtok_r(NULL, BLANKS, &rest))
		words[count++] = word;
	words[count] = NULL;
	return count;
}

const struct obstacle *binary_examine(char *const *argv, const char *search, struct path *file)
{
	char lines[MOST_STEPS][LINE_BYTES], *words[MOST_WORDS];
	bool interpreter = false;

	for (int step = 0; argv && step < MOST_STEPS; step++) {
		const struct obstacle *obstacle;
		int fd;

		/* The kernel does not search for an interpreter. */
		if (!locate(argv[0], interpreter ? "" : search, file))
			break;
		if (!strcmp(basename(file->text), "env")) {
			argv = behind_env(argv + 1, &search);
			interpreter = false;
			continue;
		}
		fd = open(file->text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
		interpreter = read_script(fd, lines[step], words);
		/* A script's own setuid bit means nothing. */
		obstacle = interpreter ? NULL : examine_elf(fd, file->text) ?: examine_mode(file->text);
		if (fd >= 0)
			close(fd);
		if (!interpreter)
			return obstacle;
		argv = words;
	}
	return NULL;
}
