/* The arithmetic of a network without activation ranges: all in floats. */

/* Writes the dot products of BLOCK_CELLS patches, `step` apart, with BLOCK_FILTERS filters that are
 * interleaved. A cell's sums start `channels` after those of the cell before.
 *
 * Compilers may not reorder a sum of floats, so the vectors run across the filters. */
static void multiply(const operand *patches, size_t step, const operand *filters, size_t depth,
                     accumulator *sums, size_t channels)
{
    accumulator block[BLOCK_CELLS][BLOCK_FILTERS] = {{0}};
    for (size_t k = 0; k < depth; k++, patches++, filters += BLOCK_FILTERS)
        for (int f = 0; f < BLOCK_FILTERS; f++) {
            block[0][f] += patches[0] * filters[f];
            block[1][f] += patches[step] * filters[f];
            block[2][f] += patches[2 * step] * filters[f];
            block[3][f] += patches[3 * step] * filters[f];
            block[4][f] += patches[4 * step] * filters[f];
            block[5][f] += patches[5 * step] * filters[f];
        }
    for (int cell = 0; cell < BLOCK_CELLS; cell++)
        for (int f = 0; f < BLOCK_FILTERS; f++)
            sums[cell * channels + f] = block[cell][f];
}

/* Applies the ReLU. */
static void activate(float *RESTRICT values, size_t count, activation *RESTRICT out)
{
    for (size_t k = 0; k < count; k++)
        out[k] = values[k] > 0 ? values[k] : 0;
}
