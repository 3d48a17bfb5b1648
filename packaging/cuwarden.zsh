#compdef cuwarden
# Completion for zsh. It reads the command's own --help, so it is never out of date.

local -a invocation subcommands flags
local help next separator_index=${words[(i)--]}

if ((separator_index < CURRENT)); then
  shift $separator_index words
  ((CURRENT -= separator_index))
  _normal
  return
fi

invocation=(${~words[1]})
while true; do
  help=$($invocation --help 2>/dev/null)
  subcommands=(${(f)"$(sed -nE 's/^  ([a-z][a-z-]*)  +(.*)/\1:\2/p' <<<$help)"})
  next=$words[$#invocation+1]
  (($#invocation + 1 < CURRENT)) && [[ -n ${(M)subcommands:#$next:*} ]] || break
  invocation+=($next)
done

if [[ $PREFIX == -* ]]; then
  # A description that fits on its option's line begins in column 31.
  flags=(${(f)"$(awk '/^  -/ && match($1, /--[a-z-]+/) {
    print substr($1, RSTART, RLENGTH) (substr($0, 30, 2) ~ / [A-Z]/ ? ":" substr($0, 31) : "") }' <<<$help)"})
  _describe option flags
else
  (($#invocation + 1 == CURRENT)) && _describe command subcommands
  ((CURRENT == 2)) || _files
fi
