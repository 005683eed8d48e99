/* The hardware-in-the-loop server as a program, on its standard input and output. */
#define _POSIX_C_SOURCE 200809L

#include <errno.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "port.h"

int port_read(void) {
    static uint8_t buffer[1 << 16];
    static ssize_t next, end;
    if (next >= end) {
        /* Answers go out only now, so that a batch of requests runs with no system call. */
        fflush(stdout);
        next = 0;
        do {
            end = read(STDIN_FILENO, buffer, sizeof buffer);
        } while (end < 0 && errno == EINTR);
    }
    return next < end ? buffer[next++] : -1;
}

void port_write(uint8_t byte) {
    putchar_unlocked(byte);
}

uint64_t port_nanoseconds(void) {
    struct timespec now;
#ifdef CLOCK_MONOTONIC_RAW
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

size_t port_stack_used(void) {
    return 0;
}

int main(void) {
    static char buffer[1 << 16];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    serve();
    return fflush(stdout) != 0;
}
