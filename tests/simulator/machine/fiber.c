#include "machine/fiber.h"

#ifdef __x86_64__

/* swapcontext() makes a system call for the signal mask, and a kernel switches at every shuffle and barrier. Here a
 * fiber is its stack pointer, with the six registers that a callee must preserve on top of the stack. */
__asm__(".pushsection .text\n"
        ".globl fiber_switch\n"
        ".hidden fiber_switch\n"
        "fiber_switch:\n"
        "  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "  mov %rsp, (%rdi)\n"
        "  mov (%rsi), %rsp\n"
        "  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "  pop %rax\n"
        "  jmp *%rax\n"
        ".popsection");

void fiber_create(fiber *created, char *stack, size_t bytes, void (*body)(void)) {
  struct start {
    void *registers[6];
    void (*body)(void);
    void *return_address;
  } *start = (struct start *)(stack + bytes) - 1;
  *start = (struct start){.body = body};
  *created = start;
}

#else

void fiber_create(fiber *created, char *stack, size_t bytes, void (*body)(void)) {
  getcontext(created);
  created->uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
  makecontext(created, body, 0);
}

void fiber_switch(fiber *from, fiber *to) { swapcontext(from, to); }

#endif
