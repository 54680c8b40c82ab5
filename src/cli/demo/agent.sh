#!/bin/sh
# Stands in for a coding agent: it reads the prompt, and mends the first failure named there.
say() {
    echo "$1"
    sleep "$DEMO_PACE"
}

# Adds a stage to the pipeline in slug.sh.
append() {
    printf '%s |\n    %s\n' "$(cat slug.sh)" "$1" >slug.new && mv slug.new slug.sh
    say "Edited slug.sh: | $1"
}

case $(grep 'not ok' | head -n 1) in
*"lower case"*)
    say "Capitals are getting through. Easy."
    append "tr A-Z a-z"
    say "All tests pass! (I did not run them.)"
    ;;
*"one dash"*)
    say "So they did not. The check says that dashes pile up."
    append "tr -s -"
    ;;
*"at the end"*)
    say "One left: a dash dangles at the end."
    append "sed 's/-\$//'"
    say "I will let the check speak this time."
    ;;
*)
    say "The prompt names no failure that I know how to mend."
    ;;
esac
