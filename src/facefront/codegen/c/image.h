/* `pixels` are a gray image of FACEFRONT_WIDTH x FACEFRONT_HEIGHT, with rows `stride` apart.
 * `workspace` has two floats for each pixel. */
int facefront_predict(const uint8_t *pixels, ptrdiff_t stride, float *workspace, float *scores);
