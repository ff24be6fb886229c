/* It compares bits, so that NaN fails also where the compiler assumes that there is none. */
static int is_within(float value, float expected, float allowed) {
    const volatile float stored_gap = fabsf(value - expected);
    const float gap = stored_gap;
    uint32_t gap_bits, allowed_bits;
    memcpy(&gap_bits, &gap, sizeof gap);
    memcpy(&allowed_bits, &allowed, sizeof allowed);
    return gap_bits <= allowed_bits;
}

static int is_near(float value, float expected) {
    return is_within(value, expected, TOLERANCE * (1.0f + fabsf(expected)));
}
