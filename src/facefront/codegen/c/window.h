/* The network's score for one window of WINDOW_WIDTH x WINDOW_HEIGHT pixels; over 0 means the
 * object. `workspace` has two floats for each pixel. */
float facefront_score(const uint8_t *pixels, ptrdiff_t stride, float *workspace);
