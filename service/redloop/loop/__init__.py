"""The campaign loop: tick, craft, gate, target, grade, submit."""
