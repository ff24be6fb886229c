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

/* Lines of places are counted through all images. */
KERNEL window window_in_line(const window_params *p, int line, int column) {
    const int image = p->images > 1 ? line / p->out_height : 0;
    const int top = (line - image * p->out_height) * p->stride_y - p->pad_top;
    const int left = column * p->stride_x - p->pad_left;
    window w = {0, p->height, 0, p->width, (image * p->in_height + top) * p->in_width + left};
    if (p->is_padded) {
        w.first_row = taps_before(0, top, p->height, p->dilation_y);
        w.end_row = taps_before(p->in_height, top, p->height, p->dilation_y);
        w.first_column = taps_before(0, left, p->width, p->dilation_x);
        w.end_column = taps_before(p->in_width, left, p->width, p->dilation_x);
    }
    return w;
}

KERNEL window window_at(const window_params *p, int position) {
    const int line = (int)((unsigned)position / (unsigned)p->out_width);
    return window_in_line(p, line, position - line * p->out_width);
}

/* Neighbouring places along one axis. A count below 1 means none. */
typedef struct {
    int first, count;
} span;

/* The places at which the image holds the pixels from `first` to `last` behind the place. */
KERNEL span places_inside(int first, int last, int pixels, int places, int stride) {
    const int start = taps_before(0, first, places, stride);
    const span inside = {start, taps_before(pixels, last, places, stride) - start};
    return inside;
}

/* The lines at which a row of the window lies on the image. */
KERNEL span lines_inside(const window_params *p, int row) {
    const int top = row * p->dilation_y - p->pad_top;
    const span all = {0, p->out_height};
    return p->is_padded ? places_inside(top, top, p->in_height, p->out_height, p->stride_y) : all;
}

/* The columns at which `taps` neighbouring taps all lie on the image. */
KERNEL span columns_inside(const window_params *p, int column, int taps) {
    const int left = column * p->dilation_x - p->pad_left;
    const int right = left + (taps - 1) * p->dilation_x;
    const span all = {0, p->out_width};
    return p->is_padded ? places_inside(left, right, p->in_width, p->out_width, p->stride_x) : all;
}

/* The places whose `size` taps cover a pixel, which is counted from the start of the padding. */
KERNEL span places_covering(int pixel, int size, int places, int stride) {
    return places_inside(size - 1 - pixel, size - 1 - pixel, size, places, stride);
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
