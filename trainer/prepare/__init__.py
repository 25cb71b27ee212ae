"""Before the first step: the inputs, the trial, the plan and the first prototypes."""
