$arrays

/* Returns the place of the highest value in `$scores`. */
static int answer(void) {
    /* Fill $inputs from your sensor here. */
$predict
    int best = 0;
    for (int i = 1; i < $scores_size; i++) {
        if ($scores[i] > $scores[best]) best = i;
    }
    return best;
}
