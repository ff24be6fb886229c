/* The window that convolutions and pools slide over an image. Images are in NHWC order. */

#include "basics.h"

typedef struct {
    int images, in_height, in_width, in_channels, out_height, out_width;
    int height, width, stride_y, stride_x, dilation_y, dilation_x, pad_top, pad_left;
    int is_padded; /* Whether any window reaches beyond the image. */
} window_params;

/* One place of the window: which of its rows and columns lie on the image. */
typedef struct {
    int first_row, end_row, first_column, end_column;
    int corner; /* The pixel under its top left tap, were the image large enough. */
} window;

KERNEL int window_count(const window_params *p) {
    return p->images * p->out_height * p->out_width;
}

/* How many of `size` taps from `start` on lie before `limit`. */
KERNEL int taps_before(int limit, int start, int size, int dilation) {
    const int taps = limit <= start ? 0 : (limit - start + dilation - 1) / dilation;
    return taps < size ? taps : size;
}

KERNEL window window_at(const window_params *p, int position) {
    const int line = (int)((unsigned)position / (unsigned)p->out_width);
    const int image = p->images > 1 ? line / p->out_height : 0;
    const int top = (line - image * p->out_height) * p->stride_y - p->pad_top;
    const int left = (position - line * p->out_width) * p->stride_x - p->pad_left;
    window w = {0, p->height, 0, p->width, (image * p->in_height + top) * p->in_width + left};
    if (p->is_padded) {
        w.first_row = taps_before(0, top, p->height, p->dilation_y);
        w.end_row = taps_before(p->in_height, top, p->height, p->dilation_y);
        w.first_column = taps_before(0, left, p->width, p->dilation_x);
        w.end_column = taps_before(p->in_width, left, p->width, p->dilation_x);
    }
    return w;
}

/* The index in the image of the first channel under one tap. */
KERNEL int under_tap(const window_params *p, window w, int row, int column) {
    const int pixel = w.corner + row * p->dilation_y * p->in_width + column * p->dilation_x;
    return pixel * p->in_channels;
}

/* Neighbouring taps that read `depth` channels each form one run in memory, if they read all. */
KERNEL int taps_in_run(const window_params *p, window w, int depth) {
    return p->dilation_x == 1 && depth == p->in_channels ? w.end_column - w.first_column : 1;
}
