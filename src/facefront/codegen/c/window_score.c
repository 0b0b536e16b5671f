float facefront_score(const uint8_t *pixels, ptrdiff_t stride, float *workspace)
{
    return run_network(&networks[0], normalize_window(pixels, stride, workspace));
}
