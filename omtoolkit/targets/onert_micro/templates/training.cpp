OMStatus ${name}_init(${name}_state *state) {
    state->interpreter.~OMTrainingInterpreter(); /* It cannot import twice. */
    new (&state->interpreter) OMTrainingInterpreter;
    memcpy(state->weights, initial_weights, sizeof state->weights);
    ${name}_configure(state, &state->config);
    return state->interpreter.importTrainModel(state->config.model_ptr, state->config);
}

/* The training interpreter can free a prediction's buffers only together with Adam's moments. So
 * predictions get an interpreter of their own, which reads the same weights. */
$predict {
    OMInterpreter interpreter;
    OMConfig config;
    config.wof_ptr = state->weights;
    const OMStatus status = interpreter.importModel(state->config.model_ptr, config);
    return status == Ok ? run(interpreter, config, $arguments) : status;
}

OMStatus ${name}_train_batch(${name}_state *state, const ${name}_input_t *inputs,
        const float *targets, uint32_t count) {
    if (count == 0) return Ok;
    /* A step reads batch_size samples, and only reads them. num_step runs on across epochs. */
    state->config.training_context.batch_size = count;
    state->interpreter.setInput((uint8_t *)inputs, 0);
    state->interpreter.setTarget((uint8_t *)targets, 0);
    return state->interpreter.trainSingleStep(state->config);
}

OMStatus ${name}_train(${name}_state *state, const ${name}_input_t *inputs, const float *targets,
        uint32_t count) {
    for (uint32_t epoch = 0; epoch < ${NAME}_EPOCHS; epoch++) {
        for (uint32_t first = 0; first < count; first += ${NAME}_BATCH_SIZE) {
            const uint32_t left = count - first;
            const OMStatus status = ${name}_train_batch(
                state, inputs + first * ${NAME}_INPUT_SIZE, targets + first * ${NAME}_TARGET_SIZE,
                left < ${NAME}_BATCH_SIZE ? left : ${NAME}_BATCH_SIZE);
            if (status != Ok) return status;
        }
    }
    return Ok;
}
