$banner

#include "${name}.h"

#include <float.h>
#include <math.h>
#include <stddef.h>
#include <string.h>

/* These fail to compile where a shift would lose the sign, or the state have another size. */
typedef char signed_shift_check[(-2 >> 1) == -1 ? 1 : -1];
typedef char state_size_check[sizeof(${name}_state) == ${NAME}_RAM_BYTES ? 1 : -1];

#if defined(${NAME}_TRACE)
#undef ${NAME}_BEFORE_STEP
#define ${NAME}_BEFORE_STEP(state, step) ((void)(state), ${name}_link_before_step(step))
#elif !defined(${NAME}_BEFORE_STEP)
#define ${NAME}_BEFORE_STEP(state, step) ((void)(state))
#endif

#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(${NAME}_SMALL_CODE)
/* Each call of a kernel is compiled for its own constant shapes. */
#define KERNEL static inline __attribute__((always_inline, unused))
/* A microcontroller pays for every branch of a short loop. */
#if __GNUC__ >= 8 && (defined(__arm__) || defined(__riscv))
#define UNROLLED _Pragma("GCC unroll 4")
#define WRITTEN_OUT _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")
#elif defined(__clang__) && (defined(__arm__) || defined(__riscv))
#define UNROLLED _Pragma("unroll 4")
#define WRITTEN_OUT _Pragma("clang loop unroll(full)")
#define ROLLED _Pragma("nounroll")
#pragma clang diagnostic ignored "-Wpass-failed"
#endif
#elif defined(__GNUC__)
#define KERNEL static inline __attribute__((unused))
#else
#define KERNEL static inline
#endif
#ifndef UNROLLED
#define UNROLLED
#define WRITTEN_OUT
#define ROLLED
#endif

/* Tables of int8 are read a word at a time. */
#if defined(__GNUC__)
#define ALIGNED_TABLE __attribute__((aligned(4)))
#else
#define ALIGNED_TABLE
#endif

/* Steps stay functions of their own, so that they share the stack and show in a profile.
 *
 * GCC 12 can rewrite a loop over two parts of the arena into offsets from address 0. It then takes
 * the loop for one that never runs, and drops the calls of its function. `noipa` keeps them. */
#if __GNUC__ >= 8 && !defined(__clang__)
#define STEP static __attribute__((noipa))
#elif defined(__GNUC__)
#define STEP static __attribute__((noinline))
#else
#define STEP static
#endif

#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__clang__)
#pragma GCC push_options
#if defined(${NAME}_SMALL_CODE)
/* Here the kernels are functions too, so GCC must not reason about address 0 in any of them. */
#pragma GCC optimize("no-delete-null-pointer-checks")
#elif defined(__OPTIMIZE_SIZE__)
/* -Os would take three to five times the instructions. */
#pragma GCC optimize("O2")
#endif
#endif

$code

#if defined(__GNUC__) && defined(__OPTIMIZE__) && !defined(__clang__)
#pragma GCC pop_options
#endif
