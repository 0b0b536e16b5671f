/* Runs the network, writes its outputs to `scores` unless that is NULL, and returns the class. */
static int classify(const float *inputs, float *scores)
{
    const network *net = &networks[0];
    float sums[FACEFRONT_OUTPUTS];
    int best = 0;
    for (int output = 0; output < FACEFRONT_OUTPUTS; output++)
        sums[output] = weighted_sum(net, net->hidden + output, inputs);
    for (int unit = 0; unit < net->hidden; unit++) {
        float activation = hyperbolic_tangent(weighted_sum(net, unit, inputs));
        for (int output = 0; output < FACEFRONT_OUTPUTS; output++)
            sums[output] += net->output_weights[unit * FACEFRONT_OUTPUTS + output] * activation;
    }
    for (int output = 0; output < FACEFRONT_OUTPUTS; output++) {
        best = sums[output] > sums[best] ? output : best;
        if (scores)
            scores[output] = sums[output];
    }
    return FACEFRONT_OUTPUTS == 1 ? sums[0] > 0 : best;
}
