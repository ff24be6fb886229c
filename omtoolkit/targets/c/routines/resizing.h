/* RESIZE_NEAREST_NEIGHBOR and RESIZE_BILINEAR, from tables of where each output pixel comes from. */

#include "integers.h"

/* Along one axis. The nearest neighbour has only `lower`. */
typedef struct {
    const int32_t *lower, *upper;
    const float *shares;   /* Of the upper neighbour, in float32, */
    const int32_t *weights; /* or for int8 in 1024ths. */
} neighbours;

typedef struct {
    int images, in_height, in_width, out_height, out_width, channels;
    neighbours rows, columns;
} resize_params;

KERNEL int resized_pixels(const resize_params *p) {
    return p->images * p->out_height * p->out_width;
}

/* The index of an output pixel's source. Bit 0 of `corner` picks the upper row, bit 1 the column. */
KERNEL int resize_source(const resize_params *p, int pixel, int corner) {
    const int line = pixel / p->out_width, image = line / p->out_height;
    const int row = (corner & 1 ? p->rows.upper : p->rows.lower)[line % p->out_height];
    const int column = (corner & 2 ? p->columns.upper : p->columns.lower)[pixel % p->out_width];
    return ((image * p->in_height + row) * p->in_width + column) * p->channels;
}

KERNEL void resize_nearest(const resize_params *p, const void *x, size_t value_bytes, void *y) {
    const size_t pixel_bytes = (size_t)p->channels * value_bytes;
    for (int pixel = 0; pixel < resized_pixels(p); pixel++) {
        copy_bytes((char *)y + (size_t)pixel * pixel_bytes,
               (const char *)x + (size_t)resize_source(p, pixel, 0) * value_bytes, pixel_bytes);
    }
}

KERNEL void resize_nearest_gradient(const resize_params *p, const float *dy, float *dx) {
    for (int pixel = 0; pixel < resized_pixels(p); pixel++) {
        add_scaled(dx + resize_source(p, pixel, 0), dy + pixel * p->channels, p->channels, 1.0f);
    }
}

KERNEL float corner_share(const resize_params *p, int pixel, int corner) {
    const float down = p->rows.shares[pixel / p->out_width % p->out_height];
    const float across = p->columns.shares[pixel % p->out_width];
    return (corner & 1 ? down : 1.0f - down) * (corner & 2 ? across : 1.0f - across);
}

KERNEL void resize_bilinear_f32(const resize_params *p, const float *x, float *y) {
    for (int pixel = 0; pixel < resized_pixels(p); pixel++, y += p->channels) {
        fill_f32(y, p->channels, 0.0f);
        for (int corner = 0; corner < 4; corner++) {
            add_scaled(y, x + resize_source(p, pixel, corner), p->channels,
                       corner_share(p, pixel, corner));
        }
    }
}

KERNEL void resize_bilinear_gradient(const resize_params *p, const float *dy, float *dx) {
    for (int pixel = 0; pixel < resized_pixels(p); pixel++, dy += p->channels) {
        for (int corner = 0; corner < 4; corner++) {
            add_scaled(dx + resize_source(p, pixel, corner), dy, p->channels,
                       corner_share(p, pixel, corner));
        }
    }
}

KERNEL void resize_bilinear_i8(const resize_params *p, const int8_t *x, int8_t *y) {
    for (int pixel = 0; pixel < resized_pixels(p); pixel++, y += p->channels) {
        const int32_t down = p->rows.weights[pixel / p->out_width % p->out_height];
        const int32_t across = p->columns.weights[pixel % p->out_width];
        const int8_t *from[4];
        for (int corner = 0; corner < 4; corner++) from[corner] = x + resize_source(p, pixel, corner);
        for (int c = 0; c < p->channels; c++) {
            const int32_t left = from[0][c] * (1024 - down) + from[1][c] * down;
            const int32_t right = from[2][c] * (1024 - down) + from[3][c] * down;
            y[c] = (int8_t)shift_rounded(left * 1024 + (right - left) * across, 20);
        }
    }
}
