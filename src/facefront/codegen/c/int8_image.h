/* Writes the FACEFRONT_INPUTS inputs for a gray image of FACEFRONT_WIDTH x FACEFRONT_HEIGHT,
 * whose rows are `stride` apart. */
void facefront_inputs(const uint8_t *pixels, ptrdiff_t stride, int16_t *inputs);
