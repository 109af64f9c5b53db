# bash completion for accelctl and acceld. The words come from their --help.
# shellcheck shell=bash

_accel_reply() {
	mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]#=}")
}

_accel_options() {
	_accel_reply -W "$(grep -oE -e '--[a-z][a-z-]+' <<<"$1" | sort -u) --help"
}

# Prints what the help $1 calls the value of the option $2, such as PATH.
_accel_value_of() {
	local pattern="[[ ]$2(, --[a-z-]+)? ([[']?[[:upper:]]+)"

	[[ $2 =~ ^--?[a-z][a-z-]*$ && $1 =~ $pattern ]] && echo "${BASH_REMATCH[2]}"
}

_accel_files() {
	compopt -o filenames 2>/dev/null
	_accel_reply -f
}

# Completes an option's value. Fails if the word before is no such option.
_accel_value() {
	local option=${COMP_WORDS[COMP_CWORD - 1]}

	# bash makes three words of --name=value.
	[[ $option != = ]] || option=${COMP_WORDS[COMP_CWORD - 2]}
	case $option:$(_accel_value_of "$1" "$option") in
	*:) return 1 ;;
	*:PATH | *:FILE) _accel_files ;;
	--interface:*) _accel_reply -W "$(command ls /sys/class/net)" ;;
	--steering:*) _accel_reply -W "tc xdp" ;;
	--cc:*) _accel_reply -W "cubic dctcp timely" ;;
	--group:*) _accel_reply -g ;;
	--userfaultfd-users:*) _accel_reply -u ;;
	*) COMPREPLY=() ;;
	esac
}

_acceld() {
	local help

	help=$("$1" --help 2>/dev/null) || return
	_accel_value "$help" || _accel_options "$help"
}

# Prints the place of the first word from $2 on that is neither an option of the help $1 nor a value.
_accel_operand() {
	local at=$2

	while ((at < COMP_CWORD)) && [[ ${COMP_WORDS[at]} == -* ]]; do
		[[ ${COMP_WORDS[at]} != -- ]] || { echo $((at + 1)) && return; }
		[[ ${COMP_WORDS[at + 1]} != = ]] || ((at++))
		[[ ${COMP_WORDS[at]} != = && -z $(_accel_value_of "$1" "${COMP_WORDS[at]}") ]] || ((at++))
		((at++))
	done
	echo "$at"
}

_accelctl() {
	local help at command=

	help=$("$1" --help 2>/dev/null) || return
	at=$(_accel_operand "$help" 1)
	if ((at < COMP_CWORD)); then
		command=${COMP_WORDS[at]}
		help=$("$1" "$command" --help 2>/dev/null) || return
		at=$(_accel_operand "$help" $((at + 1)))
	fi

	if [[ $command == run ]] && ((at < COMP_CWORD)); then
		if declare -F _command_offset >/dev/null; then _command_offset "$at"; else _accel_files; fi
	elif _accel_value "$help"; then
		return
	elif [[ ${COMP_WORDS[COMP_CWORD]} == -* ]]; then
		_accel_options "$help"
	elif [[ -z $command ]]; then
		_accel_reply -W "$(sed -nE 's/^  ([a-z]+) .*/\1/p' <<<"$help")"
	elif [[ $command == run ]]; then
		_accel_reply -c
	elif [[ $command == recover ]]; then
		_accel_files
	elif [[ $command == doctor ]]; then
		_accel_reply -W "$(systemctl list-unit-files --type=service --no-legend 2>/dev/null |
			grep -oE '^[[:alnum:]_.@:-]+')"
	fi
}

complete -F _acceld acceld
complete -F _accelctl accelctl
