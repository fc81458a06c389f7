"""Seeded random ONNX models, converted by Atrous and judged by the real runtimes."""
