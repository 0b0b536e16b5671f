/* An image's preprocessing: subtract its plane, then replace each pixel that is read by its
 * mid-rank. Both come from an oval, which leaves out `margins[y]` pixels at each end of a row.
 * Counting the ranks anew for each pixel is slower than sorting, but needs no memory. */

#define GRAY_STEPS 16384 /* steps of a corrected value in a gray level */
#define ACROSS(x) (2 * (x) + 1 - FACEFRONT_WIDTH)
#define DOWN(y) (2 * (y) + 1 - FACEFRONT_HEIGHT)
#define CORRECTED(x, y) \
    ((int32_t)pixels[(y) * stride + (x)] * GRAY_STEPS - rightwards * ACROSS(x) - downwards * DOWN(y))

void facefront_inputs(const uint8_t *pixels, ptrdiff_t stride, int16_t *inputs)
{
    int64_t across = 0, down = 0;
    for (int y = 0; y < FACEFRONT_HEIGHT; y++)
        for (int x = margins[y]; x < FACEFRONT_WIDTH - margins[y]; x++) {
            across += (int32_t)pixels[y * stride + x] * ACROSS(x);
            down += (int32_t)pixels[y * stride + x] * DOWN(y);
        }
    int32_t rightwards = (int32_t)((across * GAIN_ACROSS + 0x80000000) >> 32);
    int32_t downwards = (int32_t)((down * GAIN_DOWN + 0x80000000) >> 32);
    for (int32_t k = 0; k < FACEFRONT_INPUTS; k++) {
        int32_t value = CORRECTED(pixel_x[k], pixel_y[k]), rank = 0;
        for (int y = 0; y < FACEFRONT_HEIGHT; y++)
            for (int x = margins[y]; x < FACEFRONT_WIDTH - margins[y]; x++) {
                int32_t other = CORRECTED(x, y);
                rank += (other < value) - (other > value);
            }
        inputs[k] = (int16_t)((rank * RANK_GAIN + 0x8000) >> 16);
    }
}
