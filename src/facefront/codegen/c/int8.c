/* tanh(sum / SUM_ONE) x INPUT_ONE, between the entries of a table. */
#if HIDDEN > 0
static int16_t tanh_lookup(int32_t sum)
{
    const uint32_t table_step = SUM_ONE / 16, last = 4 * (uint32_t)SUM_ONE - 1;
    uint32_t size = (uint32_t)(sum < 0 ? -sum : sum), clipped = size < last ? size : last;
    const uint16_t *entry = tanh_table + clipped / table_step;
    uint32_t rise = (uint32_t)(entry[1] - entry[0]) * (clipped % table_step);
    int32_t activation = (int32_t)(entry[0] + (rise + table_step / 2) / table_step);
    return (int16_t)(sum < 0 ? -activation : activation);
}
#endif

/* Hidden units come first, and then the outputs. `connected` has a bit for each value that a unit
 * could read: the inputs, and for an output also the hidden units. `weights` has those that are. */
int facefront_predict(const int16_t *inputs, int32_t *scores)
{
    int16_t activations[HIDDEN + 1];
    const int8_t *weight = weights;
    uint32_t bit = 0;
    int32_t top = 0;
    int best = 0;
    activations[0] = 0; /* or compilers warn of it in a network of one unit or none */
    for (int unit = 0; unit < HIDDEN + FACEFRONT_OUTPUTS; unit++) {
        int output = unit - HIDDEN;
        int32_t sum = 0;
        for (int32_t k = 0; k < FACEFRONT_INPUTS + (output < 0 ? 0 : HIDDEN); k++, bit++)
            if (connected[bit / 8] >> bit % 8 & 1)
                sum += (int32_t)*weight++
                    * (k < FACEFRONT_INPUTS ? inputs[k] : activations[k - FACEFRONT_INPUTS]);
        sum >>= scales[unit] >> 3;
        sum = sum < -MAX_SUM ? -MAX_SUM : sum > MAX_SUM ? MAX_SUM : sum;
        sum = sum * (8 + (scales[unit] & 7)) + (int32_t)biases[unit] * (SUM_ONE / BIAS_ONE);
#if HIDDEN > 0
        if (output < 0) {
            activations[unit] = tanh_lookup(sum);
            continue;
        }
#endif
        if (scores)
            scores[output] = sum;
        if (output == 0 || sum > top) {
            top = sum;
            best = output;
        }
    }
    return FACEFRONT_OUTPUTS == 1 ? top > 0 : best;
}
