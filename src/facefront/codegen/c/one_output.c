static float run_network(const network *net, const float *inputs)
{
    float score = weighted_sum(net, net->hidden, inputs);
    for (int unit = 0; unit < net->hidden; unit++)
        score += net->output_weights[unit] * hyperbolic_tangent(weighted_sum(net, unit, inputs));
    return score;
}
