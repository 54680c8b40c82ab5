#!/bin/sh
cc -O2 -o primes primes.c || exit 1
count=$(./primes 10000 | head -n 1)
test "$count" = 1229 || { echo "it counts $count primes below 10000, not 1229"; exit 1; }
