"""What processes share: the model table, counters, a clock, and the supervisor's control socket."""
