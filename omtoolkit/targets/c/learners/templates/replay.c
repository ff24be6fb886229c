/* Replay: the network trains on the last samples of each class, mixed with old ones from flash.
 *
 * Each class's third sample is held back. If the network gets clearly fewer of those right than the
 * model does, it starts again from the model's weights, at a lower rate.
 */

$constants

$tables

static uint32_t stored_samples(const ${name}_state *state, int label) {
    return state->saved.seen[label] < PER_CLASS ? state->saved.seen[label] : PER_CLASS;
}

static int8_t *slot_of(${name}_state *state, int label, uint32_t slot) {
    return state->saved.store + ((uint32_t)label * PER_CLASS + slot) * ROW_BYTES;
}

/* At most what the whole store would owe. Any check in progress ends. */
static void owe(${name}_state *state, uint32_t steps) {
    uint32_t most = 0;
    for (int label = 0; label < ${NAME}_CLASSES; label++) {
        const uint32_t stored = stored_samples(state, label);
        if (stored) most += stored * STEPS_PER_SAMPLE + STEPS_PER_CLASS;
    }
    if (state->saved.failures >= MOST_FAILURES) most = 0;
    state->saved.owed = state->saved.round_steps = steps < most ? steps : most;
    state->saved.to_check = state->saved.hits = 0;
}

static void restart(${name}_state *state) {
    reset_network(state);
    state->saved.draws = state->saved.unchecked = 0;
    state->saved.fit = 0.0f;
    owe(state, UINT32_MAX);
}

/* It has a step for each class of the user's, and for each old sample that is held back. */
static void start_check(${name}_state *state) {
    state->saved.to_check = ${NAME}_CLASSES + HELD_OLD;
    state->saved.unchecked = state->saved.hits = 0;
}

static int is_right(${name}_state *state, const int8_t *row, int label) {
    run_on_kept(state, row);
    if (!all_finite(state->trained_scores, ${NAME}_CLASSES)) return 0;
    return highest(state->trained_scores) == label;
}

static int has_samples(const ${name}_state *state, int label) {
    return state->saved.seen[label] || old_starts[label + 1] > old_starts[label];
}

/* Classes take turns, and so do each class's samples, so no random numbers are needed. */
STEP const int8_t *draw(${name}_state *state, int *label, int *is_users) {
    uint32_t live = 0;
    for (int other = 0; other < ${NAME}_CLASSES; other++) live += (uint32_t)has_samples(state, other);
    if (!live) return NULL;
    const uint32_t visit = state->saved.draws / live;
    uint32_t skipped = state->saved.draws % live;
    for (*label = 0; !has_samples(state, *label) || skipped--; ++*label) continue;
    state->saved.draws = (state->saved.draws + 1) % (UINT32_C(1) << 30);

    const uint32_t stored = stored_samples(state, *label), own = stored - (stored > HELD_SLOT);
    const uint32_t old = (uint32_t)(old_starts[*label + 1] - old_starts[*label]);
    const uint32_t turn = (visit + (uint32_t)*label) / OLD_PERIOD;
    const uint32_t phase = (visit + (uint32_t)*label) % OLD_PERIOD;
    *is_users = !old || (own && phase);
    if (*is_users) {
        const uint32_t slot = (old ? turn * (OLD_PERIOD - 1) + phase - 1 : visit) % own;
        return slot_of(state, *label, slot + (slot >= HELD_SLOT));
    }
    return old_samples + ((uint32_t)old_starts[*label] + (own ? turn : visit) % old) * ROW_BYTES;
}

STEP void train_once(${name}_state *state) {
    int label, is_users;
    const int8_t *const row = draw(state, &label, &is_users);
    if (!row) {
        owe(state, 0);
        return;
    }
    const float hit = (float)is_right(state, row, label);
    if (is_users) state->saved.fit += (hit - state->saved.fit) / FIT_STEPS;

    state->rate = state->first_rate * ((float)state->saved.owed / (float)state->saved.round_steps);
    for (uint32_t i = 0; i < state->saved.failures && i < MOST_FAILURES; i++) {
        state->rate *= RETRY_RATE;
    }
    float *const target = state->votes;
    fill_f32(target, ${NAME}_CLASSES, SMOOTHING / (float)${NAME}_CLASSES);
    target[label] += 1.0f - SMOOTHING;
    learn_from_kept(state, row, target + FIRST_OUTPUT);

    state->saved.unchecked++;
    const int is_last = --state->saved.owed == 0;
    if (ends_batch(state, is_last) && (is_last || state->saved.unchecked >= CHECK_STEPS)) {
        start_check(state);
    }
}

STEP void check_once(${name}_state *state) {
    const int next = (int)--state->saved.to_check, old = next - ${NAME}_CLASSES;
    uint32_t held = HELD_OLD, model_hits = HELD_OLD_MODEL_HITS;
    if (old >= 0 || stored_samples(state, next) > HELD_SLOT) {
        const int8_t *const row =
                old >= 0 ? held_samples + old * ROW_BYTES : slot_of(state, next, HELD_SLOT);
        const int label = old >= 0 ? held_labels[old] : next;
        state->saved.hits += (uint32_t)is_right(state, row, label);
    }
    if (next) return;
    for (int label = 0; label < ${NAME}_CLASSES; label++) {
        held += stored_samples(state, label) > HELD_SLOT;
        model_hits += state->saved.model_hits[label];
    }
    if (state->saved.hits + held / TOLERATED_LOSS < model_hits) {
        state->saved.failures++;
        restart(state);
    }
}

/* The network counts for more, the better it fits the user's samples. */
STEP void add_network(${name}_state *state, $parameters, float trust) {
    const float weight = NETWORK_WEIGHT * square_f32(square_f32(state->saved.fit)) * trust;
    /* It does not know a new class as well as that one's prototype does. */
    if (!(state->saved.fit > 0.0f) || (KEPT && highest(state->scores) >= KEPT)) return;
    run_on_latest(state, $arguments);
    if (!all_finite(state->trained_scores, ${NAME}_CLASSES)) return;
    for (int label = 0; label < ${NAME}_CLASSES; label++) {
        if (label >= KEPT && !(*prototype_of(state, label) > 0.0f)) continue;
        state->scores[label] += weight * state->trained_scores[label];
    }
    normalize(state->scores);
}

int ${name}_learn(${name}_state *state, $parameters, int label) {
    if (label < 0 || label >= ${NAME}_CLASSES) return ${NAME}_ERROR_LABEL;
    if (!is_sound($arguments) || !observe(state, $arguments)) return ${NAME}_ERROR_SAMPLE;
    const uint32_t count = state->saved.seen[label], slot = count % PER_CLASS;
    add_to_prototypes(state, label);
    keep_sample(state, $arguments, slot_of(state, label, slot));
    state->saved.seen[label] = count + 1 < 2 * PER_CLASS ? count + 1 : PER_CLASS;
    if (slot == HELD_SLOT) state->saved.model_hits[label] = KEPT && highest(state->scores) == label;
    if (state->saved.failures >= MOST_FAILURES) { /* It had given up. This earns one more try. */
        state->saved.failures = MOST_FAILURES - 1;
        restart(state);
    }
    state->saved.fit *= (float)count / (float)(count + 1); /* It has not met this sample yet. */
    owe(state, state->saved.owed + STEPS_PER_SAMPLE + (count ? 0 : STEPS_PER_CLASS));
    return 0;
}

int ${name}_practice(${name}_state *state, int steps) {
    for (; steps > 0 && (state->saved.to_check || state->saved.owed); steps--) {
        if (state->saved.to_check) {
            check_once(state);
        } else {
            train_once(state);
        }
    }
    return (int)(state->saved.owed + state->saved.to_check);
}

/* The network starts again from the model, so that nothing of the class stays in its weights. */
void ${name}_forget(${name}_state *state, int label) {
    if (label < ${NAME}_ALL || label >= ${NAME}_CLASSES) return;
    forget_prototypes(state, label);
    for (int other = 0; other < ${NAME}_CLASSES; other++) {
        if (label != ${NAME}_ALL && other != label) continue;
        fill_bytes(slot_of(state, other, 0), 0, PER_CLASS * ROW_BYTES);
        state->saved.seen[other] = state->saved.model_hits[other] = 0;
    }
    state->saved.failures = 0;
    restart(state);
}
