/* Networks of one tanh layer. Unit u has the connections from starts[u] to starts[u + 1], and the
 * outputs follow the hidden units. */

typedef struct {
    int hidden;
    const uint32_t *starts;
    const input_index *sources;
    const float *weights, *biases, *output_weights;
} network;

/* Lambert's continued fraction, within 1e-4. */
static float hyperbolic_tangent(float x)
{
    x = x < -4.97f ? -4.97f : x > 4.97f ? 4.97f : x;
    float square = x * x;
    return x * (((square + 378) * square + 17325) * square + 135135)
        / (((28 * square + 3150) * square + 62370) * square + 135135);
}

static float weighted_sum(const network *net, int unit, const float *inputs)
{
    float sum = net->biases[unit];
    for (uint32_t k = net->starts[unit]; k < net->starts[unit + 1]; k++)
        sum += net->weights[k] * inputs[net->sources[k]];
    return sum;
}
