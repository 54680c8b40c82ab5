#!/bin/sh
# Stands in for an agent's program. Its nth start runs the script PROGRAM.n beside it, or the last one there is.
# Each start leaves its arguments and its prompt in PROGRAM.n.args and PROGRAM.n.prompt.

echo >> "$0.starts"
start=$(($(wc -l < "$0.starts")))
printf '%s\n' "$@" > "$0.$start.args"
cat > "$0.$start.prompt"

# Prints a recorded transcript, such as claude/success.
replay() { cat "$TRANSCRIPTS/$1.jsonl"; }

# Prints Claude's transcript with other last words, which are given as the inside of a JSON string.
say() { replay claude/success | sed "s|All done\.|$(printf '%s' "$1" | sed 's/[\\|&]/\\&/g')|"; }

# Puts a shell call to the gate as Claude does, and prints the answer. $2 is the call's id.
ask() {
    gate=$(sed -n 's/.*"command":"\([^"]*\)".*/\1/p' "$0.$start.args")
    printf '{"cwd":"%s","tool_use_id":"%s","tool_input":{"command":"%s"}}' "$PWD" "${2:-toolu_0006}" "$1" | sh -c "$gate"
}

turn=$start
while [ "$turn" -gt 1 ] && [ ! -f "$0.$turn" ]; do turn=$((turn - 1)); done
# shellcheck source=/dev/null
. "$0.$turn"
