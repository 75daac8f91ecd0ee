"""--on-demand: many models through little room, the start, and the cost of a change."""
