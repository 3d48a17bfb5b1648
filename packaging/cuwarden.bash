# Completion for bash. It reads the command's own --help, so it is never out of date.

_cuwarden_list_commands() { "$@" --help 2>/dev/null | sed -nE 's/^  ([a-z][a-z-]*)  .*/\1/p'; }
_cuwarden_list_options() { "$@" --help 2>/dev/null | grep -oE '^  -[a-z,-]+' | grep -oE -- '--[a-z-]+'; }

_cuwarden() {
  local current=$2 command=("${1/#\~/$HOME}") index word
  for ((index = 1; index < COMP_CWORD; index++)); do
    word=${COMP_WORDS[index]}
    if [[ $word == -- ]]; then
      # The rest is the user's own command. _command_offset comes with the bash-completion package.
      if declare -F _command_offset >/dev/null; then _command_offset $((index + 1)); fi
      return
    fi
    if ((index == ${#command[@]})) && _cuwarden_list_commands "${command[@]}" | grep -qxF -- "$word"; then
      command+=("$word")
    fi
  done
  if [[ $current == -* ]]; then
    mapfile -t COMPREPLY < <(compgen -W "--help $(_cuwarden_list_options "${command[@]}")" -- "$current" | sort -u)
  elif ((COMP_CWORD == ${#command[@]})); then
    mapfile -t COMPREPLY < <(
      compgen -W "$(_cuwarden_list_commands "${command[@]}")" -- "$current"
      ((COMP_CWORD == 1)) || compgen -f -- "$current"
    )
  fi
}

complete -o default -o filenames -F _cuwarden cuwarden
