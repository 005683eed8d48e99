"""A simplified jaxpr as an ONNX graph, and that graph as a PyTorch module."""
