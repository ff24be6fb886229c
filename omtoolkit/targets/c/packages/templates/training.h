
$train_comment
$train

/* Applies a short last batch, if there is one. Call it at the end of each epoch. Here and in
 * ${name}_train, an update that could leave a weight NaN or infinite is dropped. */
void ${name}_flush(${name}_state *state);
