"""After the last step: the readout, the results and the ONNX export."""
