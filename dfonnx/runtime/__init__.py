"""The one pipeline that every analysis uses: read, mutate, run, reduce, merge."""
