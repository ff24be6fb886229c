/* Takes a learner through all that it does, for the sanitizers to watch. */

#include <stdlib.h>
#include <string.h>

#include "net.h"

int main(void) {
    net_state *state = malloc(sizeof *state);
    float *real = malloc(NET_INPUT_SIZE * sizeof *real), *scores = malloc(NET_CLASSES * sizeof *scores);
    net_input_t *input = malloc(NET_INPUT_SIZE * sizeof *input);
    char *saved = malloc(NET_SAVED_BYTES + 1);
    memset(state, 0xa5, sizeof *state);
    int failed = net_selftest(state);
    for (int round = 0; round < 25 && !failed; round++) {
        for (int i = 0; i < NET_INPUT_SIZE; i++) real[i] = (float)(rand() % 200 - 100) / 50.0f;
        net_quantize(real, input);
        failed |= net_learn(state, input, round < 12 ? NET_CLASSES - 1 : round % NET_CLASSES);
        net_practice(state, round == 11 ? 100000 : 3);
        if (round == 20) net_forget(state, NET_CLASSES - 1);
        failed |= net_classify(state, input, round % 2 ? scores : NULL) >= NET_CLASSES;
        memcpy(saved + 1, net_saved(state), NET_SAVED_BYTES); /* It need not be aligned. */
        if (round % 8 == 7) failed |= net_load(state, saved + 1);
    }
    free(state), free(real), free(scores), free(input), free(saved);
    return failed;
}
