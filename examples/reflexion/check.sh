#!/bin/sh
test -f sorted.txt || { echo "there is no sorted.txt"; exit 1; }
sort -n sizes.txt | cmp -s - sorted.txt || { echo "the sizes are not in numeric order, as sort -n gives"; exit 1; }
