#!/bin/sh
# Stands in for a coding agent: it reads its prompt, and can do two of the tasks.
case $(cat) in
*"Add greet"*) echo 'echo hello' >greet.sh ;;
*"Add shout"*) echo 'sh greet.sh | tr a-z A-Z' >shout.sh ;;
*) echo "no idea" ;;
esac
echo '{"tokens": 1200, "cost_usd": 0.02}' >"$LOOPGATE_REPLY"
