"""The network: a frozen prefix, a trainable tail, and heads."""
