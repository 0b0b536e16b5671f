/* The little arithmetic that would otherwise need a math library. */

static double square_root(double x)
{
    double root = larger(x, 1), next = (root + x / root) / 2;
    for (; next < root && next > 1e-9; next = (root + x / root) / 2)
        root = next;
    return root;
}

static double exponential(double x)
{
    double small = larger(x, -700) / 4096, power = 1;
    for (int term = 6; term > 0; term--)
        power = 1 + power * small / term;
    for (int squarings = 0; squarings < 12; squarings++)
        power *= power;
    return power;
}

/* log(1 + exp(x)), by the series of 2 atanh. */
static double softplus(double x)
{
    double small = exponential(x < 0 ? x : -x), ratio = small / (2 + small), series = 0;
    for (int odd = 15; odd > 0; odd -= 2)
        series = 1.0 / odd + ratio * ratio * series;
    return larger(x, 0) + 2 * ratio * series;
}
