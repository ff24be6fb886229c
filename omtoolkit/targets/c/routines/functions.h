/* What formulas call. A function that NumPy or a `primitive` names f is f_f32 here. */

#include "basics.h"

KERNEL float exp_f32(float x) {
    return expf(x);
}

KERNEL float tanh_f32(float x) {
    return tanhf(x);
}

KERNEL float square_f32(float x) {
    return x * x;
}

KERNEL float minimum_f32(float a, float b) {
    return b < a ? b : a;
}
