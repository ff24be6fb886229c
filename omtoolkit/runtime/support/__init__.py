"""What everything uses: errors, limits, files, markup, compiled loops and threads."""
