#!/bin/sh
passed=0 failed=0

expect() {
    got=$(sh slug.sh "$2")
    if [ "$got" = "$3" ]; then
        passed=$((passed + 1))
        echo "ok $((passed + failed)) - $1"
    else
        failed=$((failed + 1))
        echo "not ok $((passed + failed)) - $1: wanted $3, got $got"
    fi
}

expect "lower case" "Hello World" hello-world
expect "one dash at a time" "stop, then go" stop-then-go
expect "no dash at the end" "ship it!" ship-it

echo "# tests $((passed + failed))"
echo "# pass $passed"
echo "# fail $failed"
[ "$failed" = 0 ]
