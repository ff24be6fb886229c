/* Moving int8 values four or more at a time. `is_aligned` promises addresses that divide by 4. */

#include "basics.h"
#include "extensions.h"

/* Whether the compiler may read a word from any address. */
#if defined(__ARM_FEATURE_UNALIGNED)
#define HAS_UNALIGNED_WORDS 1
#else
#define HAS_UNALIGNED_WORDS 0
#endif

/* Without `volatile`, Clang merges the two ways into the slower one. */
#if defined(__GNUC__)
KERNEL uint32_t load_word(const int8_t *from, int is_aligned) {
    uint32_t word;
    if (is_aligned) return (uint32_t)*(const volatile any_int32 *)(const void *)from;
    copy_bytes(&word, from, 4);
    return word;
}
#else
KERNEL uint32_t load_word(const int8_t *from, int is_aligned) {
    uint32_t word;
    (void)is_aligned;
    copy_bytes(&word, from, 4);
    return word;
}
#endif

#if defined(__GNUC__)
KERNEL void store_word(int8_t *to, uint32_t word, int is_aligned) {
    if (is_aligned) {
        *(volatile any_int32 *)(void *)to = (int32_t)word;
    } else {
        copy_bytes(to, &word, 4);
    }
}
#else
KERNEL void store_word(int8_t *to, uint32_t word, int is_aligned) {
    (void)is_aligned;
    copy_bytes(to, &word, 4);
}
#endif

KERNEL uint32_t in_each_byte(int32_t value) {
    return (uint8_t)value * UINT32_C(0x01010101);
}

/* The C libraries of microcontrollers often copy byte by byte. An aligned run is whole words. */
#if HAS_HELIUM
KERNEL void copy_run(int8_t *to, const int8_t *from, int count, int is_aligned) {
    (void)is_aligned;
    __asm__ volatile("wlstp.8 lr, %2, 2f\n"
                     "1:\tvldrb.8 q0, [%1], #16\n\tvstrb.8 q0, [%0], #16\n\tletp lr, 1b\n2:"
                     : "+&r"(to), "+&r"(from)
                     : "r"(count)
                     : "lr", "q0", "memory");
}
#else
KERNEL void copy_run(int8_t *to, const int8_t *from, int count, int is_aligned) {
    const int in_words = is_aligned ? count : HAS_UNALIGNED_WORDS ? count & ~3 : 0;
    const int8_t *const end = to + count;
    ROLLED for (const int8_t *const last = to + in_words; to != last; to += 4, from += 4) {
        uint32_t word = load_word(from, is_aligned);
        OPAQUE(word); /* Else the compiler calls that library. */
        store_word(to, word, is_aligned);
    }
    ROLLED while (to != end) {
        int32_t value = *from++;
        OPAQUE(value);
        *to++ = (int8_t)value;
    }
}
#endif

/* `to` is aligned, and `count` is a multiple of 4. */
#if HAS_HELIUM
KERNEL void fill_words(int8_t *to, int32_t value, int count) {
    __asm__ volatile("vdup.8 q0, %2\n\tdlstp.8 lr, %1\n1:\tvstrb.8 q0, [%0], #16\n\tletp lr, 1b"
                     : "+&r"(to)
                     : "r"(count), "r"(value)
                     : "lr", "q0", "memory");
}
#else
KERNEL void fill_words(int8_t *to, int32_t value, int count) {
    uint32_t word = in_each_byte(value);
    ROLLED for (const int8_t *const end = to + count; to != end; to += 4) {
        OPAQUE(word);
        store_word(to, word, 1);
    }
}
#endif

/* The next group of `size` out of `count`, after the one at `start`. A last group that would not
 * be full overlaps the one before it, which takes less code than a loop for the rest. */
KERNEL int next_group(int start, int size, int count) {
    const int next = start + size;
    return count % size && next < count && next > count - size ? count - size : next;
}
