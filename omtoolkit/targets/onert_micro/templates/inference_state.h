
struct ${name}_state {
    onert_micro::OMConfig config;
    onert_micro::OMInterpreter interpreter;
};
