int facefront_predict(const double *features, float *workspace, float *scores)
{
    for (long k = 0; k < FACEFRONT_INPUTS; k++)
        workspace[k] = (float)((features[columns[k]] - means[k]) / scales[k]);
    return classify(workspace, scores);
}

#if FACEFRONT_OUTPUTS == 1
float facefront_score(const double *features, float *workspace)
{
    float score;
    facefront_predict(features, workspace, &score);
    return score;
}
#endif
