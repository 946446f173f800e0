/* wrap.h: for a program that is linked with --wrap=NAME. */
#ifndef TESTS_SUPPORT_WRAP_H
#define TESTS_SUPPORT_WRAP_H

/* Declares wrap_NAME, to which the linker sends the calls of NAME, and real_NAME, the original. */
#define WRAP(name)                                                                                 \
    __typeof__(name) real_##name __asm__("__real_" #name), wrap_##name __asm__("__wrap_" #name)

#endif
