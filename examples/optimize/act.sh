#!/bin/sh
# One idea is fast and wrong, one is good, and one is right and slow.
case $LOOPGATE_ITERATION in
    0) idea="Skipped every other divisor" edit='s/d++/d += 2/' ;;
    1) idea="Stopped at the square root" edit='s/d < n;/d * d <= n;/' ;;
    *) idea="Stopped at half, to save the multiplication" edit='s|d \* d <= n;|d <= n / 2;|' ;;
esac
edited=$(sed "$edit" primes.c) && printf '%s\n' "$edited" > primes.c
echo "$idea"
