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

/* Arm's DSP extension works on pairs of 16 bits. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32) && !defined(__ARM_BIG_ENDIAN)
#define HAS_DSP 1
#else
#define HAS_DSP 0
#endif

/* Helium is the vector unit of the Cortex-M55 and M85. */
#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE) && !defined(__ARM_BIG_ENDIAN)
#define HAS_HELIUM 1
#else
#define HAS_HELIUM 0
#endif

/* The Cortex-M0 and M23 have few registers to work in, and no product of 64 bits. */
#if defined(__thumb__) && !defined(__thumb2__)
#define IS_THUMB_1 1
#else
#define IS_THUMB_1 0
#endif

/* Hides where a value came from. The compiler then keeps it in one register, instead of deriving
 * more values from it than a tight loop has registers for. */
#if defined(__GNUC__) && IS_THUMB_1
#define OPAQUE(value) __asm__ volatile("" : "+l"(value))
#elif defined(__GNUC__) && (defined(__arm__) || defined(__riscv))
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))
#else
#define OPAQUE(value) (void)(value)
#endif
