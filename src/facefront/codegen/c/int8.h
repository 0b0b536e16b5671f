/* Integer arithmetic only. `inputs` are the FACEFRONT_INPUTS values that are listed above.
 * A score of FACEFRONT_SCORE_ONE stands for 1. */
int facefront_predict(const int16_t *inputs, int32_t *scores);
