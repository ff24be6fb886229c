/* Four sums of 32 bits side by side, which Helium keeps in one register, and their way to int8. */

#include "integers.h"

#if HAS_HELIUM
typedef uint32_t four_sums __attribute__((vector_size(16)));
#else
typedef uint32_t four_sums[4];
#endif

#if HAS_HELIUM
KERNEL four_sums helium_repeat(int32_t value) {
    return (four_sums){(uint32_t)value, (uint32_t)value, (uint32_t)value, (uint32_t)value};
}
#endif

#if HAS_HELIUM
KERNEL four_sums helium_load_i32(const int32_t *values) {
    four_sums lanes;
    __asm__("vldrw.32 %q0, [%1]" : "=w"(lanes) : "r"(values), "m"(*(const int32_t(*)[4])values));
    return lanes;
}
#endif

#if HAS_HELIUM
KERNEL four_sums helium_load_i8(const int8_t *values) {
    four_sums lanes;
    __asm__("vldrb.s32 %q0, [%1]" : "=w"(lanes) : "l"(values), "m"(*(const int8_t(*)[4])values));
    return lanes;
}
#endif

/* `fixed_product` and then `shift_rounded`, by shifts of at most 0. Helium rounds halves up, so
 * a negative value is first lowered by 1 wherever it is shifted, unless its sign is all that
 * matters. */
#if HAS_HELIUM
KERNEL four_sums helium_shrink(four_sums values, four_sums multipliers, four_sums shifts,
                               int keeps_negatives) {
    __asm__("vqrdmulh.s32 %q0, %q0, %q1" : "+w"(values) : "w"(multipliers));
    if (keeps_negatives) values -= (values & shifts) >> 31;
    __asm__("vrshl.s32 %q0, %q0, %q1" : "+w"(values) : "w"(shifts));
    return values;
}
#endif

#if HAS_HELIUM
KERNEL four_sums helium_clamp(four_sums values, int32_t low, int32_t high) {
    __asm__("vmax.s32 %q0, %q0, %q1\n\tvmin.s32 %q0, %q0, %q2"
            : "+&w"(values)
            : "w"(helium_repeat(low)), "w"(helium_repeat(high)));
    return values;
}
#endif

/* As `rescale`. */
#if HAS_HELIUM
KERNEL four_sums helium_rescale(four_sums values, four_sums multipliers, four_sums shifts) {
    const four_sums right = helium_clamp(shifts, INT8_MIN, 0);
    return helium_shrink(values << (shifts - right), multipliers, right, 1);
}
#endif

/* The same with one multiplier and one shift, which then take no vector registers. */
#if HAS_HELIUM
KERNEL four_sums helium_rescale_all(four_sums values, int32_t multiplier, int shift) {
    if (shift > 0) values <<= shift;
    __asm__("vqrdmulh.s32 %q0, %q0, %1" : "+w"(values) : "r"(multiplier));
    if (shift >= 0) return values;
    values -= values >> 31;
    __asm__("vrshl.s32 %q0, %1" : "+w"(values) : "r"(shift));
    return values;
}
#endif

/* As `store_i8`. */
#if HAS_HELIUM
KERNEL void helium_store_i8(four_sums steps, int8_range range, int8_t *y) {
    steps = helium_clamp(steps, range.low - range.zero_point, range.high - range.zero_point);
    steps += (uint32_t)range.zero_point;
    __asm__("vstrb.32 %q2, [%1]" : "=m"(*(int8_t(*)[4])y) : "l"(y), "w"(steps));
}
#endif

/* As `store_sum`, for the four channels from `first` on. */
#if HAS_HELIUM
KERNEL void helium_store_sums(const requantization *r, int first, four_sums sums, int8_t *y) {
    const four_sums multipliers = r->per_channel ? helium_load_i32(r->multipliers + first)
                                                 : helium_repeat(r->multipliers[0]);
    const four_sums shifts =
        r->per_channel ? helium_load_i8(r->shifts + first) : helium_repeat(r->shifts[0]);
    sums = r->shrinks ? helium_shrink(sums, multipliers, shifts, r->range.low < r->range.zero_point)
                      : helium_rescale(sums, multipliers, shifts);
    helium_store_i8(sums, r->range, y);
}
#endif
