#include "common/wire/filter.h"

struct machine {
	uint32_t a, x, memory[BPF_MEMWORDS];
	const uint8_t *frame;
	uint32_t length;
};

static bool load_from_frame(const struct machine *machine, uint64_t offset, uint16_t code,
			    uint32_t *value)
{
	uint32_t size = BPF_SIZE(code) == BPF_W ? 4 : BPF_SIZE(code) == BPF_H ? 2 : 1;

	if (offset + size > machine->length)
		return false;
	*value = 0;
	for (uint32_t i = 0; i < size; i++)
		*value = *value << 8 | machine->frame[offset + i];
	return true;
}

static bool load(struct machine *machine, struct sock_filter step, uint32_t *value)
{
	switch (BPF_MODE(step.code)) {
	case BPF_IMM:
		*value = step.k;
		return true;
	case BPF_LEN:
		*value = machine->length;
		return true;
	case BPF_MEM:
		*value = machine->memory[step.k % BPF_MEMWORDS];
		return step.k < BPF_MEMWORDS;
	case BPF_ABS:
		return load_from_frame(machine, step.k, step.code, value);
	case BPF_IND:
		return load_from_frame(machine, (uint64_t)machine->x + step.k, step.code, value);
	case BPF_MSH: /* the length of an IPv4 header */
		if (!load_from_frame(machine, step.k, BPF_B, value))
			return false;
		*value = *value % 16 * 4;
		return true;
	default:
		return false;
	}
}

static bool calculate(uint32_t *a, uint16_t code, uint32_t operand)
{
	switch (BPF_OP(code)) {
	case BPF_ADD:
		*a += operand;
		return true;
	case BPF_SUB:
		*a -= operand;
		return true;
	case BPF_MUL:
		*a *= operand;
		return true;
	case BPF_DIV:
		*a /= operand ?: 1;
		return operand;
	case BPF_MOD:
		*a %= operand ?: 1;
		return operand;
	case BPF_AND:
		*a &= operand;
		return true;
	case BPF_OR:
		*a |= operand;
		return true;
	case BPF_XOR:
		*a ^= operand;
		return true;
	case BPF_LSH:
		*a = operand < 32 ? *a << operand : 0;
		return true;
	case BPF_RSH:
		*a = operand < 32 ? *a >> operand : 0;
		return true;
	case BPF_NEG:
		*a = -*a;
		return true;
	default:
		return false;
	}
}

static uint32_t steps_to_skip(uint32_t a, struct sock_filter step, uint32_t operand)
{
	switch (BPF_OP(step.code)) {
	case BPF_JA:
		return step.k;
	case BPF_JEQ:
		return a == operand ? step.jt : step.jf;
	case BPF_JGT:
		return a > operand ? step.jt : step.jf;
	case BPF_JGE:
		return a >= operand ? step.jt : step.jf;
	case BPF_JSET:
		return a & operand ? step.jt : step.jf;
	default:
		return UINT32_MAX;
	}
}

uint32_t filter_run(const struct sock_filter *code, uint32_t steps, const uint8_t *frame,
		    uint32_t length)
{
	struct machine machine = { .frame = frame, .length = length };
	bool valid = true;

	/* With 64 bits, no jump can wrap round to an earlier step. */
	for (uint64_t at = 0; valid && at < steps; at++) {
		const struct sock_filter step = ((const volatile struct sock_filter *)code)[at];
		uint32_t operand = BPF_SRC(step.code) == BPF_X ? machine.x : step.k;

		switch (BPF_CLASS(step.code)) {
		case BPF_LD:
			valid = load(&machine, step, &machine.a);
			break;
		case BPF_LDX:
			valid = load(&machine, step, &machine.x);
			break;
		case BPF_ST:
		case BPF_STX:
			machine.memory[step.k % BPF_MEMWORDS] =
				BPF_CLASS(step.code) == BPF_ST ? machine.a : machine.x;
			valid = step.k < BPF_MEMWORDS;
			break;
		case BPF_ALU:
			valid = calculate(&machine.a, step.code, operand);
			break;
		case BPF_JMP:
			at += steps_to_skip(machine.a, step, operand);
			break;
		case BPF_RET:
			return BPF_RVAL(step.code) == BPF_A ? machine.a : step.k;
		default:
			if (BPF_MISCOP(step.code) == BPF_TXA)
				machine.a = machine.x;
			else
				machine.x = machine.a;
		}
	}
	return 0;
}
