/* The arithmetic of a quantized network: uint8 activations, int8 weights and int32 sums. */

/* Writes the dot products of one patch with BLOCK_FILTERS filters that lie one after another.
 *
 * The operands were widened to 16 bits, because GCC turns such dot products into pmaddwd. Those of
 * bytes would need VNNI. A block of more cells was no faster. */
static void multiply(const operand *patch, size_t step, const operand *filters, size_t depth,
                     accumulator *sums, size_t channels)
{
    accumulator a = 0, b = 0, c = 0, d = 0;
    for (size_t k = 0; k < depth; k++) {
        a += (accumulator)patch[k] * filters[k];
        b += (accumulator)patch[k] * filters[depth + k];
        c += (accumulator)patch[k] * filters[2 * depth + k];
        d += (accumulator)patch[k] * filters[3 * depth + k];
    }
    sums[0] = a, sums[1] = b, sums[2] = c, sums[3] = d;
    (void)step, (void)channels; /* they lead to a block's other cells */
}

/* Applies the ReLU, and rounds to bytes. Halves go to even, as in ONNX Runtime. */
static void activate(float *RESTRICT values, size_t count, activation *RESTRICT out)
{
    for (size_t k = 0; k < count; k++) { /* GCC does not vectorize the two loops as one */
        float positive = values[k] > 0 ? values[k] : 0;
        values[k] = positive < 255 ? positive : 255;
    }
    for (size_t k = 0; k < count; k++) {
        int32_t nearest = (int32_t)(values[k] + 0.5f);
        out[k] = (activation)(nearest - (nearest & ((float)nearest - values[k] == 0.5f)));
    }
}
