#!/bin/sh
# Sorts as text, every time, unless its prompt says otherwise.
if grep -q 'sort -n'; then
    sort -n sizes.txt > sorted.txt
else
    sort sizes.txt > sorted.txt
fi
