#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static int is_prime(long n) {
    for (long d = 2; d < n; d++)
        if (n % d == 0)
            return 0;
    return 1;
}

/* Counts the primes below its argument. */
int main(int argc, char **argv) {
    long limit = argc > 1 ? atol(argv[1]) : 100, count = 0;
    clock_t start = clock();
    for (long n = 2; n < limit; n++)
        count += is_prime(n);
    printf("%ld\ntook %.3f ms\n", count, 1000.0 * (double)(clock() - start) / CLOCKS_PER_SEC);
    return 0;
}
