"""Loss terms as pure functions of tensors, one file a paper."""
