/* From real values to an input of any integer type. */

#include "basics.h"

/* NaN fails both tests, and becomes `low`. */
KERNEL int32_t nearest_stored(float real, float scale, int32_t zero_point, int32_t low,
                              int32_t high) {
    const float steps = roundf(real / scale);
    if (steps >= (float)high - (float)zero_point) return high;
    return steps > (float)low - (float)zero_point ? (int32_t)steps + zero_point : low;
}
