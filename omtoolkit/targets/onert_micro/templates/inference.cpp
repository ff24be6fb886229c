OMStatus ${name}_init(${name}_state *state) {
    state->interpreter.~OMInterpreter(); /* It cannot import twice. */
    new (&state->interpreter) OMInterpreter;
    ${name}_configure(state, &state->config);
    return state->interpreter.importModel(state->config.model_ptr, state->config);
}

$predict {
    return run(state->interpreter, state->config, $arguments);
}
