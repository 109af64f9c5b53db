#include "../suite.h"

#include <elf.h>
#include <glob.h>
#include <sys/procfs.h>
#include <sys/stat.h>
#include <sys/user.h>

static char directory[] = P_tmpdir "/cores.XXXXXX";

/* Switches core dumps off. A limit of 1, unlike 0, also stops those that core_pattern pipes. */
__attribute__((constructor)) static void cores_disable(void)
{
	set_limit(RLIMIT_CORE, 1);
}

static void remove_directory(void)
{
	rmdir(directory);
}

void cores_enable(void)
{
	char pattern[256] = "";
	struct rlimit limit;
	int fd = must(open("/proc/sys/kernel/core_pattern", O_RDONLY | O_CLOEXEC));

	must(read(fd, pattern, sizeof(pattern) - 1));
	must(close(fd));
	if (strpbrk(pattern, "/|@") || strchr(".\n", pattern[0]))
		cannot_run("kernel.core_pattern does not put cores into the working directory");
	must(getrlimit(RLIMIT_CORE, &limit));
	if (limit.rlim_max < 256 * MIB)
		cannot_run("the hard limit on the size of cores is too low");
	set_limit(RLIMIT_CORE, 256 * MIB);
	assert_non_null(mkdtemp(directory));
	must(chdir(directory));
	must(atexit(remove_directory));
}

/* The core dump's program header at @index, or NULL after the last. */
static const Elf64_Phdr *segment_of(const struct core *core, size_t index)
{
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)core->file;

	return index < header->e_phnum ? (const Elf64_Phdr *)(core->file + header->e_phoff) + index
				       : NULL;
}

static void read_thread(struct core *core, const char *note)
{
	struct elf_prstatus status;
	struct user_regs_struct registers;

	memcpy(&status, note, sizeof(status));
	memcpy(&registers, status.pr_reg, sizeof(registers));
	core->thread = status.pr_pid;
#ifdef __x86_64__
	core->pc = registers.rip;
#else
	core->pc = registers.pc;
#endif
}

/* The notes are the first segment, and the thread that took the signal is the first in them. */
static void read_notes(struct core *core)
{
	const Elf64_Phdr *notes = segment_of(core, 0);
	const char *at = core->file + notes->p_offset, *end = at + notes->p_filesz;

	assert_int_equal(notes->p_type, PT_NOTE);
	while (at < end) {
		const Elf64_Nhdr *note = (const Elf64_Nhdr *)at;
		const char *content = at + sizeof(*note) + roundup(note->n_namesz, 4);

		if (note->n_type == NT_SIGINFO)
			memcpy(&core->info, content, sizeof(core->info));
		if (note->n_type == NT_PRSTATUS && !core->thread)
			read_thread(core, content);
		at = content + roundup(note->n_descsz, 4);
	}
}

struct core core_collect(pid_t child, int signal)
{
	struct core core = { 0 };
	struct stat file;
	glob_t found;
	int status;

	await(must(waitpid(child, &status, WNOHANG)) == child);
	assert_true(WIFSIGNALED(status) && WCOREDUMP(status));
	assert_returns(glob("*", 0, NULL, &found), 0);
	int fd = must(open(found.gl_pathv[0], O_RDONLY | O_CLOEXEC));

	must(unlink(found.gl_pathv[0]));
	globfree(&found);
	must(fstat(fd, &file));
	core.size = (size_t)file.st_size;
	core.file = mmap(NULL, core.size, PROT_READ, MAP_PRIVATE, fd, 0);
	assert_true(core.file != MAP_FAILED);
	/* Otherwise the next child's core dump would contain this one. */
	must(madvise((void *)core.file, core.size, MADV_DONTFORK));
	must(close(fd));
	read_notes(&core);
	assert_int_equal(WTERMSIG(status), signal);
	assert_int_equal(core.info.si_signo, signal);
	return core;
}

const char *core_bytes(const struct core *core, const void *address, size_t length)
{
	const Elf64_Phdr *segment;

	for (size_t i = 0; (segment = segment_of(core, i)); i++) {
		size_t offset = (uintptr_t)address - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && offset < segment->p_filesz &&
		    length <= segment->p_filesz - offset)
			return core->file + segment->p_offset + offset;
	}
	fail_at(HERE, "the core lacks the %zu bytes at %p", length, address);
}
