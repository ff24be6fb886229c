/* The prototypes: for each class its samples' count and mean, and one scatter about the means.
 *
 * The scatter plus its prior equals L D L'. `factor` holds that column by column: first 1 / D, and
 * then L below its diagonal of ones. `points` holds each mean times the inverse of L, so that a
 * distance is a weighted sum of squares. A new sample changes both without factoring again.
 */

$constants

$tables

/* The count, followed by the mean. */
static float *prototype_of(${name}_state *state, int label) {
    return state->saved.prototypes + label * (1 + LENGTH);
}

/* The user's point. If there is one from the old data, that follows it. */
static float *point_of(${name}_state *state, int label) {
    return state->points + label * (1 + HAS_OLD) * LENGTH;
}

/* Multiplies the vector by the inverse of L. */
STEP void solve(const float *factor, float *vector) {
    for (int column = 0; column < LENGTH; column++) {
        add_scaled(vector + column + 1, factor + 1, LENGTH - column - 1, -vector[column]);
        factor += LENGTH - column;
    }
}

static void place_point(${name}_state *state, float *point, const float *mean) {
    copy_bytes(point, mean, LENGTH * sizeof(float));
    solve(state->factor, point);
}

/* Works out the factor and the points from what is saved. */
STEP void rebuild(${name}_state *state) {
    float *column = state->factor;
    for (int i = 0; i < TRIANGLE; i++) column[i] = prior_scatter[i] + state->saved.scatter[i];
    for (int length = LENGTH; length > 0; column += length--) {
        float *later = column + length;
        column[0] = 1.0f / (column[0] > LEAST_PIVOT ? column[0] : LEAST_PIVOT);
        for (int row = 1; row < length; later += length - row++) {
            const float share = column[row] * column[0];
            for (int i = 0; i < length - row; i++) later[i] -= share * column[row + i];
            column[row] = share;
        }
    }
    for (int label = 0; label < ${NAME}_CLASSES; label++) {
        place_point(state, point_of(state, label), prototype_of(state, label) + 1);
        if (!HAS_OLD) continue;
        place_point(state, point_of(state, label) + LENGTH, old_means + label * LENGTH);
    }
}

/* Runs the model up to its features, and turns them into a direction and the log of their length.
 * Returns 0 if they are not finite. */
STEP int describe(${name}_state *state, $parameters) {
    if (!is_sound($arguments)) return 0;
    run_to_features(state, $arguments);
    const float squares = sum_of_squares(state->features, LENGTH - 1);
    if (!is_finite(squares)) return 0;
    const float length = squares < LEAST_SQUARES ? 1.0f : square_root(squares);
    for (int i = 0; i < LENGTH - 1; i++) state->features[i] /= length;
    state->features[LENGTH - 1] = LENGTH_WEIGHT * logf(length);
    return 1;
}

/* Moves the points to where they lie under the changed factor, two in one pass. */
STEP void follow_factor(float *points, const float *pivots, const float *gains) {
    for (float *point = points; point < points + POINTS * LENGTH; point += 2 * LENGTH) {
        float first = 0.0f, second = 0.0f;
        for (int i = 0; i < LENGTH; i++) {
            const float pivot = -pivots[i], gain = gains[i];
            const float a = add_product(point[i], pivot, first);
            const float b = add_product(point[LENGTH + i], pivot, second);
            point[i] = a, point[LENGTH + i] = b;
            first = add_product(first, gain, a), second = add_product(second, gain, b);
        }
    }
}

/* Welford's update of the mean and the scatter, and the same change to the factor. */
STEP void add_to_prototypes(${name}_state *state, int label) {
    float *const count = prototype_of(state, label), *const mean = count + 1;
    float *const point = point_of(state, label), *const gap = state->features;
    float *scatter = state->saved.scatter, *factor = state->factor;
    float *const gains = state->arena; /* The model is done with it. */
    const float before = *count, share = 1.0f / (before + 1.0f);
    float weight = before * share;
    for (int i = 0; i < LENGTH; i++) gap[i] -= mean[i], mean[i] += gap[i] * share;
    if (before < MOST_COUNT) *count += 1.0f;
    if (before < 1.0f || before >= MOST_SCATTER_SAMPLES) {
        place_point(state, point, mean);
        return;
    }
    state->saved.freedom += 1.0f;
    for (int i = 0; i < LENGTH; scatter += LENGTH - i++) {
        add_scaled(scatter, gap + i, LENGTH - i, weight * gap[i]);
    }
    for (int i = 0; i < LENGTH; i++) {
        const float pivot = gap[i], shrink = 1.0f / (1.0f + weight * pivot * pivot * *factor);
        *factor *= shrink;
        const float gain = weight * pivot * *factor++;
        weight *= shrink;
        gains[i] = gain;
        point[i] += pivot * share;
        for (int row = i + 1; row < LENGTH; row++, factor++) {
            const float lower = *factor, rest = add_product(gap[row], -pivot, lower);
            gap[row] = rest;
            *factor = add_product(lower, gain, rest);
        }
    }
    follow_factor(state->points, gap, gains);
}

/* The scatter is pooled, so one class can take back only its share of it. */
STEP void forget_prototypes(${name}_state *state, int label) {
    float left = 0.0f;
    for (int other = 0; other < ${NAME}_CLASSES; other++) {
        if (label != ${NAME}_ALL && other != label && *prototype_of(state, other) > 0.0f) {
            const float own = clamp_f32(*prototype_of(state, label), 1.0f, MOST_SCATTER_SAMPLES);
            left = state->saved.freedom - (own - 1.0f);
        }
    }
    for (int other = 0; other < ${NAME}_CLASSES; other++) {
        if (label != ${NAME}_ALL && other != label) continue;
        fill_f32(prototype_of(state, other), 1 + LENGTH, 0.0f);
    }
    if (left > 0.0f) {
        for (int i = 0; i < TRIANGLE; i++) state->saved.scatter[i] *= left / state->saved.freedom;
    } else {
        fill_f32(state->saved.scatter, TRIANGLE, 0.0f);
        left = 0.0f;
    }
    state->saved.freedom = left;
    rebuild(state);
}

/* Fills `votes` with the distance to each class's prototype, and sets the novelty. Returns the
 * distance to the nearest mean of the old data. What does not exist is FLT_MAX away. */
STEP float measure_distances(${name}_state *state) {
    const float scale = (PRIOR_SAMPLES + state->saved.freedom) / (float)LENGTH;
    const float *const sample = state->features, *factor = state->factor;
    float *const inverses = state->arena; /* The model is done with it. */
    float nearest_old = FLT_MAX, nearest = FLT_MAX;
    for (int i = 0; i < LENGTH; factor += LENGTH - i++) inverses[i] = *factor * scale;
    for (int label = 0; label < ${NAME}_CLASSES; label++) {
        const float count = *prototype_of(state, label), *const point = point_of(state, label);
        const float pull =
                has_old_mean[label] ? OLD_MEAN_SAMPLES / (count + OLD_MEAN_SAMPLES) : 0.0f;
        float own = 0.0f, old = 0.0f;
        for (int i = 0; i < LENGTH; i++) {
            float gap = point[i] - sample[i];
            if (HAS_OLD) {
                const float old_gap = point[LENGTH + i] - sample[i];
                old = add_product(old, old_gap * old_gap, inverses[i]);
                gap = add_product(gap, pull, old_gap - gap);
            }
            own = add_product(own, gap * gap, inverses[i]);
        }
        own = count > 0.0f ? clamp_f32(own, LEAST_DISTANCE, FLT_MAX) : FLT_MAX;
        old = has_old_mean[label] ? clamp_f32(old, LEAST_DISTANCE, FLT_MAX) : FLT_MAX;
        state->votes[label] = own;
        nearest = minimum_f32(nearest, own), nearest_old = minimum_f32(nearest_old, old);
    }
    state->novelty = minimum_f32(nearest, nearest_old);
    return nearest_old;
}

/* The first of equals. */
static int highest(const float *scores) {
    int best = 0;
    for (int label = 1; label < ${NAME}_CLASSES; label++) {
        if (scores[label] > scores[best]) best = label;
    }
    return best;
}

/* Returns what the scores summed to before. */
static float normalize(float *scores) {
    float total = 0.0f;
    for (int label = 0; label < ${NAME}_CLASSES; label++) total += scores[label];
    total = clamp_f32(total, 1e-30f, FLT_MAX);
    for (int label = 0; label < ${NAME}_CLASSES; label++) scores[label] /= total;
    return total;
}

/* Adds the prototypes' votes to the model's scores. The model answers, unless the sample is nearer
 * to a prototype than to anything old. Returns how far to trust a trained network: fully, unless
 * no old samples held the model's answer in place there, and then by the prototypes' share. */
STEP float add_votes(${name}_state *state, float nearest_old) {
    /* If the old data lacks the model's answer, its nearest mean says little. */
    const int is_bare = KEPT && !has_old_mean[highest(state->scores)];
    float reach = KEPT ? nearest_old : state->novelty;
    if (is_bare) reach = minimum_f32(reach, BARE_REACH);
    float *const scores = state->scores, model_total = 0.0f, vote_total = 0.0f;
    int taught = 0;
    for (int label = 0; label < ${NAME}_CLASSES; label++) taught += *prototype_of(state, label) > 0.0f;
    if (!taught) {
        if (!KEPT) fill_f32(scores, ${NAME}_CLASSES, 1.0f / (float)${NAME}_CLASSES);
        if (!HAS_OLD) state->novelty = 1.0f - scores[highest(scores)];
        return 0.0f;
    }
    for (int label = 0; label < ${NAME}_CLASSES; label++) {
        if (!(*prototype_of(state, label) > 0.0f)) scores[label] *= UNTAUGHT_WEIGHT;
        model_total += scores[label];
    }
    for (int label = 0; label < ${NAME}_CLASSES; label++) {
        if (!(*prototype_of(state, label) > 0.0f)) continue;
        float vote = square_f32(square_f32(minimum_f32(reach / state->votes[label], MOST_RATIO)));
        /* The model knows nothing of a new class, so its weight must not hold one back. */
        if (label >= KEPT && model_total > 1.0f) vote *= model_total;
        scores[label] += vote, vote_total += vote;
    }
    const float total = normalize(scores);
    return is_bare ? vote_total / total : 1.0f;
}

/* Runs all of the model. Returns 0 if its features or its scores are not finite. */
static int observe(${name}_state *state, $parameters) {
    fill_f32(state->scores, ${NAME}_CLASSES, 0.0f);
    if (!describe(state, $arguments)) return 0;
    run_rest(state, $arguments);
    return all_finite(state->scores, ${NAME}_CLASSES);
}
