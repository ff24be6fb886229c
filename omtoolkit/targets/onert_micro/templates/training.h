
/* One update of the weights, from `count` samples and targets that lie one after the other. */
onert_micro::OMStatus ${name}_train_batch(${name}_state *state, const ${name}_input_t *inputs,
        const float *targets, uint32_t count);

/* ${NAME}_EPOCHS passes over `count` samples in their order, each with a short last batch if need be. */
onert_micro::OMStatus ${name}_train(${name}_state *state, const ${name}_input_t *inputs,
        const float *targets, uint32_t count);
