"""Programs as ONNX models: a table from primitives to ONNX's operators, with decompositions doing the rest."""
