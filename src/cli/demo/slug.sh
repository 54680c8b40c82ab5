#!/bin/sh
# Turns a title into the last part of a URL.
echo "$1" |
    sed 's/[^A-Za-z0-9]/-/g'
