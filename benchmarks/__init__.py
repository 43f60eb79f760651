import os

# onnxruntime reads this when it is first imported. The peers inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
