/* Which of a core's special instructions the routines may use, and how they steer the compiler. */

/* Some cores have Helium only for integers. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && __ARM_FEATURE_MVE & 2 && \
    !defined(__ARM_BIG_ENDIAN)
#define HAS_HELIUM_FLOATS 1
#else
#define HAS_HELIUM_FLOATS 0
#endif

/* Without an FPU each product is a call, and no sum stays in a register across it. */
#if (defined(__arm__) && !defined(__ARM_FP)) || (defined(__riscv) && !defined(__riscv_flen))
#define HAS_FLOAT_REGISTERS 0
#else
#define HAS_FLOAT_REGISTERS 1
#endif
