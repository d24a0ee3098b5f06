/* Stacks that take turns on one host thread. */
#ifndef SIMULATOR_FIBER_H
#define SIMULATOR_FIBER_H

#include <stddef.h>

#ifdef __x86_64__
typedef void *fiber;
#else
#include <ucontext.h>
typedef ucontext_t fiber;
#endif

/* `body` must not return. */
void fiber_create(fiber *created, char *stack, size_t bytes, void (*body)(void));

/* Saves the running fiber in `from`, and resumes `to`. */
void fiber_switch(fiber *from, fiber *to);

#endif
