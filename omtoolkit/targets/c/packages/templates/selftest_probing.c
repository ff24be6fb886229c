    /* Outputs can hide what training did, so it also looks at the values that changed most. */
    for (size_t i = 0; i < sizeof probe_offsets / sizeof probe_offsets[0]; i++) {
        float value;
        memcpy(&value, (const char *)&state->saved + probe_offsets[i], sizeof value);
        if (!is_within(value, probe_values[i], probe_margins[i])) return 3;
    }
