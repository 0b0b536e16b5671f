int facefront_predict(const uint8_t *pixels, ptrdiff_t stride, float *workspace, float *scores)
{
    return classify(normalize_window(pixels, stride, workspace), scores);
}
